"""`OptunaPruning`, with real Optuna."""

import sys

import optuna
import pytest
from optuna.trial import TrialState

import tallyboost as tb
from tallyboost.callbacks import OptunaPruning
from tests.problems import estimator, make_problem

TRAIN, VALID = make_problem("regression", 600), make_problem("regression", 300, seed=1)
RATES = [0.3, 0.001, 0.5, 0.002]


def fit(trial, **parameters):
    model = estimator("regression", n_estimators=6, callbacks=[OptunaPruning(trial)], **parameters)
    return model.fit(*TRAIN, eval_set=[TRAIN, VALID])


@pytest.mark.parametrize(("metric", "direction"), [("mae", "minimize"), ("r2", "maximize")])
def test_poor_trials_end_as_pruned(metric, direction):
    histories = {}

    def objective(trial):
        model = fit(trial, learning_rate=RATES[trial.number], eval_metric=[metric, "mse"])
        histories[trial.number] = model.evals_result_["valid_1"][metric]
        return histories[trial.number][-1]

    study = optuna.create_study(direction=direction, pruner=optuna.pruners.MedianPruner(1, 2))
    study.optimize(objective, 1)
    study.optimize(objective, 3, n_jobs=3)
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE, TrialState.PRUNED] * 2
    assert [trial.last_step for trial in study.trials] == [5, 2, 5, 2]
    assert study.trials[2].intermediate_values == dict(enumerate(histories[2]))
    assert objective(study.best_trial) == study.best_value


@pytest.mark.filterwarnings("error")  # Optuna warns of a round that is reported twice
def test_the_first_fold_speaks_for_a_cross_validation():
    results = []

    def objective(trial):
        options = {"learning_rate": RATES[trial.number], "early_stopping_rounds": 9, "eval_metric": "r2"}
        results.append(
            tb.cross_validate(estimator("regression", callbacks=[OptunaPruning(trial)], **options), *TRAIN)
        )
        return results[-1].scores.mean()

    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(1))
    study.optimize(objective, 2)
    history = results[0].estimators[0].evals_result_["valid_0"]["r2"]
    assert study.trials[0].intermediate_values == dict(enumerate(history))
    assert study.trials[1].state == TrialState.PRUNED


def test_what_cannot_be_pruned_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="direction is 'maximize', but OptunaPruning reports 'mse'"):
        fit(optuna.create_study(direction="maximize").ask())
    with pytest.raises(ValueError, match="one objective"):
        fit(optuna.create_study(directions=["minimize"] * 2).ask())
    model = estimator("regression", callbacks=[OptunaPruning(optuna.create_study().ask())])
    with pytest.raises(ValueError, match="pass an eval_set"):
        model.fit(*TRAIN)
    with pytest.raises(ValueError, match="one candidate for each trial"):
        tb.fit_many(model, [{}], *TRAIN, eval_set=[VALID])
    with pytest.raises(TypeError, match="needs the trial"):
        OptunaPruning(optuna.create_study())
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match="extra `optuna`"):
        OptunaPruning(None)
