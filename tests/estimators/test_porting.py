"""What scripts for other libraries, and scikit-learn's searches, expect of an estimator."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import tallyboost as tb
from tallyboost.losses import Huber, Tweedie

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
Y = RNG.poisson(np.exp(X[:, 0])).astype(float)
GRADES = np.digitize(X[:, 0] + X[:, 1] + RNG.normal(size=300), [-1, 0, 1.5])


@pytest.mark.parametrize("strategy", ["multi_output_tree", "one_output_per_tree"])
def test_a_range_of_rounds(strategy):
    model = tb.TallyClassifier(n_estimators=6, multi_strategy=strategy).fit(X, GRADES)
    for stop, staged in enumerate(model.staged_predict_proba(X), 1):
        np.testing.assert_array_equal(model.predict_proba(X, iteration_range=(0, stop)), staged)
    early, late = (model.decision_function(X, iteration_range=own) for own in [(0, 2), (2, 0)])
    np.testing.assert_allclose(early + late - model.model_.base_score, model.decision_function(X), atol=1e-6)
    for wrong in [(0, 7), (3, 3), (-1, 2), 3, (0, 1.0)]:
        with pytest.raises(ValueError, match="start < stop <= 6"):
            model.predict(X, iteration_range=wrong)


def test_one_pair_is_an_eval_set():
    first, second = (tb.TallyRegressor(n_estimators=2).fit(X, Y, eval_set=own) for own in [(X, Y), [(X, Y)]])
    assert first.evals_result_ == second.evals_result_ != {}


def test_a_random_state_is_a_seed_that_a_file_keeps(tmp_path):
    def fingerprint(model):
        return model.fit(X, Y).model_.fingerprint()

    one, two = (
        tb.TallyRegressor(n_estimators=3, subsample=0.5, random_state=np.random.RandomState(n))
        for n in (1, 2)
    )
    assert fingerprint(one) == fingerprint(one) == fingerprint(clone(one)) != fingerprint(two)
    one.save(tmp_path / "model")
    assert fingerprint(tb.load(tmp_path / "model")) == fingerprint(one)


@pytest.mark.parametrize("loss", ["tweedie", Tweedie(1.1)])
def test_a_search_varies_the_argument_of_a_loss(loss):
    template = tb.TallyRegressor(n_estimators=3, loss=loss)
    search = GridSearchCV(template, {"loss__power": [1.2, 1.8]}, cv=2).fit(X, Y)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert search.best_estimator_.get_params()["loss__power"] == search.best_params_["loss__power"]
    assert template.loss == loss
    with pytest.raises(ValueError, match="loss__power is not valid: the loss 'huber' takes delta"):
        template.set_params(loss=Huber(), loss__power=1.5)


def test_candidates_are_cross_validated_as_each_would_be_alone():
    template, depths = (
        tb.TallyRegressor(n_estimators=3),
        [{"max_depth": 1}, {"max_depth": 3, "max_bin": 9}, {}],
    )
    names = ["r2", "neg_mean_absolute_error"]
    for candidate, found in zip(
        depths, tb.fit_many(template, depths, X, Y, cv=3, scoring=names), strict=True
    ):
        for name in names:
            alone = tb.cross_validate(clone(template).set_params(**candidate), X, Y, cv=3, scoring=name)
            np.testing.assert_array_equal(found.scores[name], alone.scores)
            np.testing.assert_array_equal(found.oof_predictions, alone.oof_predictions)
    with pytest.raises(ValueError, match="pass cv too"):
        tb.fit_many(template, depths, X, Y, scoring="r2")


@pytest.mark.parametrize("y", [GRADES, GRADES > 1])
@pytest.mark.parametrize("weight", [None, RNG.lognormal(size=300)])
def test_gini_mcc_and_kappa_are_scikit_learns(device, y, weight):
    model = tb.TallyClassifier(
        n_estimators=3, learning_rate=0.5, eval_metric=["gini", "mcc", "kappa"], device=device
    )
    model.fit(X[::2], y[::2], eval_set=[(X, y, weight)])
    labels, shares = model.predict(X), model.predict_proba(X)
    shares = shares[:, 1] if y.dtype == bool else shares
    assert [history[-1] for history in model.evals_result_["valid_0"].values()] == pytest.approx(
        [
            2 * metrics.roc_auc_score(y, shares, sample_weight=weight, multi_class="ovr") - 1,
            metrics.matthews_corrcoef(y, labels, sample_weight=weight),
            metrics.cohen_kappa_score(y, labels, weights="quadratic", sample_weight=weight),
        ],
        rel=1e-5,
    )


@pytest.mark.parametrize(
    "model",
    [
        tb.TallyRegressor(),
        tb.TallyRegressor(loss="poisson"),
        tb.TallyDistributionRegressor(distribution="poisson"),
    ],
)
@pytest.mark.parametrize("weight", [None, RNG.integers(0, 4, 300) / 3])
def test_the_gini_of_numbers_is_that_of_all_pairs(device, model, weight):
    def concordance(values):
        own = np.ones(len(Y)) if weight is None else weight
        return own @ (np.sign(values[:, None] - values) * (Y[:, None] - Y)) @ own

    margin = np.sign(X[:, 1]) / 2
    model = clone(model).set_params(n_estimators=2, max_depth=2, eval_metric="gini", device=device)
    model.fit(X[::2], Y[::2], base_margin=margin[::2], eval_set=(X, Y, weight, margin))
    expected = concordance(model.predict(X, margin)) / concordance(Y)
    assert model.evals_result_["valid_0"]["gini"][-1] == pytest.approx(expected, rel=1e-5)
