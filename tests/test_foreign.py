import inspect

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.losses.log_loss import Logistic
from tallyboost.metrics.builtin import usable_with
from tallyboost.params import aliases, translation

OURS = {*tb.TallyRegressor().get_params(), *tb.TallyClassifier().get_params(), *tb.TallyRanker().get_params()}
OURS |= inspect.signature(tb.TallyRanker.fit).parameters.keys()


@pytest.mark.parametrize("kind", [tb.TallyRegressor, tb.TallyClassifier])
def test_every_foreign_name_in_a_call_is_answered(kind):
    message = "num_leaves is LightGBM's name: use max_leaves.*; ntrees is Py-Boost's name: use n_estimators"
    with pytest.raises(TypeError, match=message):
        kind(num_leaves=31, max_depth=3, ntrees=5)
    with pytest.raises(ValueError, match=message):
        kind().set_params(num_leaves=31, ntrees=5)
    with pytest.raises(TypeError, match="cat_features is CatBoost's name: use categorical_features"):
        kind().fit([[0]], [0], cat_features=[0])
    with pytest.raises(TypeError, match="unexpected keyword argument 'colour'"):
        kind(colour=1)


def test_the_table_leads_from_their_names_to_ours():
    for counterpart in aliases.COUNTERPARTS:
        assert counterpart.ours is None or counterpart.ours in OURS
        assert len(counterpart.names) == len(aliases.LIBRARIES)
        for name in {name for names in counterpart.names for name in names} - {counterpart.ours}:
            assert name not in OURS
            assert (f"use {counterpart.ours}" if counterpart.ours else "leave it out") in aliases.advice(name)


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({"loss": "quantile", "alpha": 0.8}, "Quantile"),
        ({"objective": "quantile", "alpha": 0.8}, "Quantile"),
        ({"objective": "reg:quantileerror", "quantile_alpha": 0.8}, "Quantile"),
        ({"loss": "quantile", "quantile": 0.8}, "Quantile"),
        ({"loss": "huber", "alpha": 3}, "Huber"),
        ({"huber_slope": 3}, "Huber"),
        ({"loss": "tweedie", "tweedie_variance_power": 1.2}, "Tweedie"),
    ],
)
def test_an_argument_of_the_loss_leads_to_its_class(given, kind):
    with pytest.raises(TypeError, match=rf"tallyboost\.losses\.{kind}\(") as caught:
        tb.TallyRegressor(**given)
    advice = str(caught.value).splitlines()[0]
    assert (advice.count("tallyboost.losses"), "reg_alpha" in advice) == (1, False)


def test_alpha_is_read_by_the_estimators_loss_or_else_in_every_way():
    with pytest.raises(ValueError, match=r"^alpha is an argument of the quantile loss"):
        tb.TallyRegressor(loss=tb.losses.Quantile(0.5)).set_params(alpha=0.8)
    with pytest.raises(TypeError, match=r"^alpha is XGBoost's name: use reg_alpha.*Huber.*Quantile"):
        tb.TallyRegressor(alpha=0.8)


def test_a_subclass_may_take_a_foreign_name():
    class Own(tb.TallyRegressor):
        def __init__(self, eta=0.3):
            super().__init__(learning_rate=eta)
            self.eta = eta

    assert Own(eta=0.2).set_params(eta=0.5).eta == 0.5


def test_the_other_ways_in_answer_them_too():
    X, y, estimator = [[0], [1]], [0, 1], tb.TallyRegressor()
    with pytest.raises(TypeError, match=r"label is XGBoost's name: use y .*; weight .* use sample_weight"):
        tb.Dataset(X, label=y, weight=y)
    with pytest.raises(TypeError, match="use max_leaves"):
        tb.grow_tree(tb.Dataset(X, y), y, 1, num_leaves=3)
    with pytest.raises(TypeError, match="grow_tree takes no 'drop_rate'"):
        tb.grow_tree(tb.Dataset(X, y), y, 1, drop_rate=0.5)
    with pytest.raises(TypeError, match="fit takes no early_stopping_rounds or verbose: give the estimator"):
        estimator.fit(X, y, early_stopping_rounds=5, verbose=False)
    with pytest.raises(TypeError, match="cross_validate takes no n_jobs: give the estimator"):
        tb.cross_validate(estimator, X, y, n_jobs=2)


@pytest.mark.parametrize(
    ("given", "expected", "left_out"),
    [
        (
            {
                "objective": "tweedie",
                "tweedie_variance_power": 1.3,
                "num_leaves": 31,
                "max_depth": -1,
                "verbose": -1,
            },
            tb.TallyRegressor(
                loss=tb.losses.Tweedie(1.3), max_leaves=31, grow_policy="lossguide", max_depth=None
            ),
            "",
        ),
        (
            {
                "max_depth": 5,
                "num_leaves": 9,
                "objective": "binary",
                "metric": "binary_logloss,auc",
                "bagging_freq": 1,
            },
            tb.TallyClassifier(
                max_depth=5, max_leaves=9, grow_policy="lossguide", eval_metric=["logloss", "auc"]
            ),
            "bagging_freq",
        ),
        (
            {
                "objective": "binary:logistic",
                "eval_metric": "aucpr",
                "scale_pos_weight": 4,
                "tree_method": "gpu_hist",
            },
            tb.TallyClassifier(eval_metric="average_precision", class_weight={0: 1, 1: 4}, device="cuda"),
            "",
        ),
        (
            {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9], "eta": 0.2, "max_bin": 1024},
            tb.TallyRegressor(loss=tb.losses.Quantile([0.1, 0.9]), learning_rate=0.2),
            "max_bin",
        ),
        (
            {"loss_function": "Huber:delta=2", "iterations": 9, "random_strength": 2, "eval_metric": "MAE"},
            tb.TallyRegressor(loss=tb.losses.Huber(2.0), n_estimators=9, eval_metric="mae"),
            "random_strength",
        ),
        ({"objective": "quantile"}, tb.TallyRegressor(loss=tb.losses.Quantile(0.9)), ""),
        ({"objective": "reg:pseudohubererror", "alpha": 3}, tb.TallyRegressor(loss="huber", reg_alpha=3), ""),
        ({"rate_drop": 0.3, "booster": "dart"}, tb.TallyRegressor(drop_rate=0.3), ""),
        (
            {"objective": "binary", "scale_pos_weight": 3, "is_unbalance": False},
            tb.TallyClassifier(class_weight={0: 1, 1: 3}),
            "is_unbalance",
        ),
        ({"objective": "rank:map", "alpha": 2}, tb.TallyRanker(loss="map", reg_alpha=2), ""),
    ],
)
def test_the_error_ends_with_the_translated_call(given, expected, left_out):
    with pytest.raises(
        TypeError, match=f"Without {left_out}, the" if left_out else "The translated"
    ) as caught:
        tb.TallyRegressor(**given)
    found = eval(str(caught.value).splitlines()[-1], {"tallyboost": tb})
    assert (type(found), found.get_params()) == (type(expected), expected.get_params())


def test_foreign_values_of_our_parameters_are_refused_together():
    model = tb.TallyClassifier(eval_metric=["aucpr", "auc"], max_depth=-1, verbose=-1, n_estimators=5)
    with pytest.raises(
        ValueError, match=r"eval_metric=.*; max_depth=-1 is not valid.*; verbose=-1"
    ) as caught:
        model.fit([[0], [1]], [0, 1])
    assert str(caught.value).endswith(
        "TallyClassifier(n_estimators=5, eval_metric=['average_precision', 'auc'], max_depth=None, "
        "verbose=False)"
    )


def test_our_own_values_are_not_taken_for_foreign():
    names = [*usable_with(Logistic()), "mlogloss", "ndcg@5", "map", "concordance", "nll"]
    for own in (names, np.array(names), np.array(names)[0]):
        model = tb.TallyRegressor(eval_metric=own, device=np.str_("cpu"), max_depth=np.int64(3))
        assert translation.check_values(model) is None
