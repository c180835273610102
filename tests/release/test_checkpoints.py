import json
import shutil

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.callbacks import Checkpoint
from tests.release.checkpoints import FIXTURES, N_KEPT, N_ROUNDS, PROGRAMS, predictions, rows
from tests.training.test_checkpoint import Watcher

UNDER_OTHER_DEFAULTS = {"copies"}
"""The programs whose new rounds need not be those that the release would have grown."""


def resume(name, folder, **changes):
    """Return the fitted model, and the rounds that it grew."""
    (model, data), watcher = PROGRAMS[name](), Watcher()
    path = shutil.copy(FIXTURES / f"{name}.checkpoint", folder)
    return model.set_params(callbacks=[Checkpoint(path), watcher], **changes).fit(**data), watcher.rounds


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_stored_checkpoint_keeps_its_rounds_and_goes_on(name, tmp_path):
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    model, rounds = resume(name, tmp_path)
    assert rounds == list(range(N_KEPT, N_ROUNDS))
    assert predictions(model, N_KEPT) == expected["predictions"]
    for eval_set, metrics in expected["evals_result"].items():
        assert {metric: model.evals_result_[eval_set][metric][:N_KEPT] for metric in metrics} == metrics
    if name not in UNDER_OTHER_DEFAULTS:
        assert model.model_.fingerprint() == expected["fingerprint"]


@pytest.mark.parametrize("name", PROGRAMS)
def test_once_finished_it_gives_the_same_model_without_training(name, tmp_path):
    finished, _ = resume(name, tmp_path)
    (model, data), watcher = PROGRAMS[name](), Watcher()
    model.set_params(callbacks=[finished.callbacks[0], watcher]).fit(**data)
    assert (watcher.rounds, model.model_.fingerprint()) == ([], finished.model_.fingerprint())


def test_the_former_default_of_reg_lambda_may_be_given_or_left_out(tmp_path):
    default = tb.TallyRegressor().reg_lambda
    assert resume("own_loss", tmp_path, reg_lambda=default)[1][0] == N_KEPT
    assert resume("saved_dataset", tmp_path, reg_lambda=1.0)[1][0] == N_KEPT
    with pytest.raises(ValueError, match="reg_lambda was the default and is 2"):
        resume("own_loss", tmp_path, reg_lambda=2)


def test_it_goes_on_with_the_sampling_of_its_time_however_large_the_table(tmp_path, monkeypatch):
    expected = json.loads((FIXTURES / "saved_dataset.json").read_text())["fingerprint"]
    assert resume("saved_dataset", tmp_path, subsample=1, max_drop=None)[0].model_.fingerprint() == expected
    monkeypatch.setattr("tallyboost.training.tree.row_sampling.share_limits", lambda *_: (0.1, 1))
    assert resume("saved_dataset", tmp_path)[0].model_.fingerprint() == expected


def test_a_stored_checkpoint_notices_another_metric(tmp_path):
    def worst_error(y, prediction):
        return (y - prediction).max() * 2

    with pytest.raises(ValueError, match="another eval_metric 'worst_error'"):
        resume("own_loss", tmp_path, eval_metric=tb.Metric(worst_error, greater_is_better=False))


def test_a_margin_of_zeros_stands_for_none_in_an_eval_set(tmp_path):
    model, data = PROGRAMS["own_loss"]()
    model.set_params(callbacks=[Checkpoint(shutil.copy(FIXTURES / "own_loss.checkpoint", tmp_path))])
    (valid,) = data.pop("eval_set")
    with pytest.raises(ValueError, match="valid_0's base_margin"):
        model.fit(**data, eval_set=[(*valid, None, [1] * 100)])
    assert model.fit(**data, eval_set=[(*valid, None, [0] * 100)]).n_estimators_ == N_ROUNDS


def test_groups_are_no_part_of_the_first_format(tmp_path):
    (model, data), watcher = PROGRAMS["copies"](), Watcher()
    path = shutil.copy(FIXTURES / "copies.checkpoint", tmp_path)
    model.set_params(callbacks=[Checkpoint(path), watcher]).fit(**data, groups=data["X"]["customer"])
    assert watcher.rounds[0] == N_KEPT


def resume_on_a_new_dataset(folder, X, y):
    train = tb.Dataset(X, y, sample_weight=1 + np.arange(400) % 3)
    model, watcher = PROGRAMS["saved_dataset"]()[0], Watcher()
    path = shutil.copy(FIXTURES / "saved_dataset.checkpoint", folder)
    model.set_params(callbacks=[Checkpoint(path), watcher])
    return model.fit(train, eval_set=[tb.Dataset(*rows(9, 100), reference=train)]), watcher.rounds


def test_a_script_that_makes_its_dataset_anew_goes_on(tmp_path):
    model, rounds = resume_on_a_new_dataset(tmp_path, *rows(8))
    assert rounds == list(range(N_KEPT, N_ROUNDS))
    expected = json.loads((FIXTURES / "saved_dataset.json").read_text())
    assert model.model_.fingerprint() == expected["fingerprint"]


def test_a_new_dataset_of_other_rows_is_refused(tmp_path):
    X, y = rows(8)
    with pytest.raises(ValueError, match="other bins than its fit had"):
        resume_on_a_new_dataset(tmp_path, X.assign(price=X.price * 1.001), y)
    with pytest.raises(ValueError, match="difference in y"):
        resume_on_a_new_dataset(tmp_path, X, y[::-1])
