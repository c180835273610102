"""Every parameter: its default, its check and its documentation.

The estimators' signatures and docstrings, the command line's flags and `docs/parameters.md` are all
made from these declarations. `rules.py` has the kinds of value that they take.
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np

from tallyboost.losses.objective import Objective
from tallyboost.losses.ranking import LARGEST_GRADE, RANKING_LOSSES
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.losses.survival import SURVIVAL_LOSSES
from tallyboost.params import objectives, rules
from tallyboost.params.rules import Rule, Unsaved
from tallyboost.utils import phases

MAX_BINS = 255
MAX_BAGS = 100
LARGE_TABLE = 125_000
FEW_OUTPUTS, FEW_OUTPUTS_THRESHOLDS = 8, 4
AUTO_PATIENCE, AUTO_MIN_ROWS, AUTO_ROUNDS = 200, 100, 100

Auto: TypeAlias = Literal["auto"]
Value = TypeVar("Value")


class Given(Generic[Value]):
    """For type checkers: a parameter that takes a `Value`, and whose type a fit narrows in many ways."""

    def __get__(self, estimator: Any, owner: Any) -> Any: ...

    def __set__(self, estimator: Any, value: Value) -> None: ...


def _parameter(group: str, default: Any, rule: Rule, doc: str) -> Any:
    return field(default=default, metadata={"group": group, "rule": rule, "doc": doc})


# Each declares a parameter under its own heading in the docs and in the command line's help.
_boosting, _trees, _data, _outputs, _resources = (
    partial(_parameter, group) for group in ("boosting", "trees", "data", "outputs", "resources")
)


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The parameters that all estimators share."""

    n_estimators: Given[int | Auto] = _boosting(
        "auto",
        rules.whole(1).or_auto(),
        "The number of boosting rounds of one plain booster, including those of a warm start's model. 'auto' "
        "chooses the rounds by validation, and also every other parameter that is 'auto'.",
    )
    effort: str = _boosting(
        "balanced",
        rules.one_of("fast", "balanced", "best"),
        "How much time n_estimators='auto' spends on accuracy.",
    )
    n_bags: Given[int | Auto] = _boosting(
        "auto",
        rules.whole(1, MAX_BAGS).or_auto(),
        "How many boosters n_estimators='auto' averages. Each holds out a fold of its own. 'auto' follows "
        "effort and the table's size.",
    )
    learning_rate: Given[float | Callable[[int], float] | Auto] = _boosting(
        "auto",
        rules.RATE.or_auto().or_else("a function", rules.is_function),
        "The shrinkage applied to each tree. A function is called at the start of each round with its index, "
        "counting from 0. In a plain booster, 'auto' means 0.1.",
    )
    eval_metric: Any = _boosting(
        None,
        rules.METRICS.or_none(),
        "The metrics to compute on each eval set. None means the loss. Early stopping uses the first.",
    )
    early_stopping_rounds: Given[int | Auto | None] = _boosting(
        None,
        rules.whole(1).or_none(),
        "Stop after this many rounds without improvement on the last eval set that is not the training set, "
        "and keep the rounds up to the best. In a bag, each booster gets so many.",
    )
    validation_fraction: Given[float | Auto] = _boosting(
        "auto",
        rules.number("a number between 0 and 1", lambda v: 0 < v < 1).or_auto(),
        "The fraction of rows that a booster holds out for early stopping. In a plain booster, 'auto' means "
        "0.1.",
    )
    warm_start: bool = _boosting(
        False,
        Rule(rules.FLAG.expected, rules.FLAG.accepts),
        "Continue from the fitted model's trees and base score, on the same data or on new data.",
    )
    callbacks: Sequence[Any] | None = _boosting(
        None, rules.CALLBACKS.or_none(), "Called before the fit, after each round and at the end."
    )
    random_state: int | np.random.RandomState | None = _boosting(
        0,
        rules.whole(0, 2**64 - 1)
        .or_none()
        .or_else("a RandomState", lambda v: isinstance(v, np.random.RandomState)),
        "The seed for all sampling. None means 0, and a RandomState its next number, which is not used up. "
        "So every fit is reproducible.",
    )

    max_depth: Given[int | Auto | None] = _trees(
        "auto",
        rules.whole(0).or_none().or_auto(),
        "The maximum depth of a tree. None or 0 means no limit. In a plain booster, 'auto' means 6, or 4 for "
        "a distribution.",
    )
    max_leaves: int | None = _trees(
        None, rules.whole(0).or_none(), "The maximum number of leaves in a tree. None or 0 means no limit."
    )
    grow_policy: str = _trees(
        "depthwise",
        rules.one_of("depthwise", "lossguide"),
        "Which nodes are split first under max_leaves: the shallowest, or those with the highest gain.",
    )
    min_child_weight: float | None = _trees(
        None,
        rules.NON_NEGATIVE.or_none(),
        "The minimum sum of weighted Hessians in a leaf, averaged over outputs or summed over classes. None "
        "means 0.1 for log loss, and otherwise the Hessian of 5 typical rows, or 20 for quantiles (fewer on "
        "small data, and 1 if the target has extreme outliers).",
    )
    min_samples_leaf: int = _trees(
        1,
        rules.whole(1),
        "The minimum number of rows in a leaf, regardless of their weights. Above 1 it adds as much "
        "histogram work as one more output, unless all Hessians and weights are 1.",
    )
    reg_lambda: float | None = _trees(
        None,
        rules.NON_NEGATIVE.or_none(),
        "L2 regularisation of leaf values, in units of Hessians. For quantiles it affects only splits. None "
        "means 1 for log loss, and otherwise a typical row's Hessian, which is 1 for squared error.",
    )
    reg_alpha: float = _trees(
        0.0,
        rules.NON_NEGATIVE,
        "L1 regularisation of leaf values, in units of gradients. For quantiles it affects only splits.",
    )
    min_split_loss: float = _trees(
        0.0, rules.NON_NEGATIVE, "The gain that a split must exceed (XGBoost's gamma)."
    )
    max_delta_step: float = _trees(
        0.0,
        rules.NON_NEGATIVE,
        "The maximum absolute leaf value, before the learning rate. 0 means no limit, except 2 for Poisson, "
        "gamma and Tweedie, and for log loss a limit that falls as the learning rate rises.",
    )
    monotone_constraints: Mapping[str | int, int] | Sequence[int] | None = _trees(
        None,
        rules.DIRECTIONS.or_none(),
        "The columns in which every output must be increasing (1) or decreasing (-1).",
    )
    interaction_constraints: Sequence[Sequence[str | int]] | None = _trees(
        None,
        rules.COLUMN_GROUPS.or_none(),
        "The columns on any path from root to leaf must all be in one of these lists. An unlisted column "
        "interacts with no other.",
    )
    random_thresholds: Given[int | Auto | None] = _trees(
        "auto",
        rules.whole(1, MAX_BINS).or_none().or_auto(),
        "A node may split a numeric feature only beside so many random quantiles, which smooths the model. 1 "
        "is like extremely randomized trees, and None allows every threshold. In a plain booster, 'auto' "
        f"means None, but {FEW_OUTPUTS_THRESHOLDS} for regression with 2 to {FEW_OUTPUTS} targets if "
        "colsample_bynode is None.",
    )
    leaf_steps: int = _trees(
        1,
        rules.whole(1),
        "The number of Newton steps for each leaf value. Quantile loss and absolute error need only one.",
    )
    drop_rate: float = _trees(
        0.0,
        rules.number("a number from 0 to 1", lambda v: 0 <= v <= 1),
        "DART's dropout rate: the fraction of earlier rounds left out when fitting a new one. Their weights "
        "then shrink.",
    )
    max_drop: int | None = _trees(
        50,
        rules.whole(1).or_none(),
        "The most rounds that drop_rate leaves out at once. None means no limit.",
    )

    max_bin: int = _data(
        MAX_BINS,
        rules.whole(2, MAX_BINS + 1),
        "The maximum number of bins per column. Missing values get an extra bin, so 256 acts as 255.",
    )
    categorical_features: Sequence[str | int] | None = _data(
        None,
        rules.COLUMNS.or_none(),
        "Numeric columns to treat as categorical. Text and categorical columns always are.",
    )
    text_features: Sequence[str | int] | str | None = _data(
        "auto",
        rules.COLUMNS.or_none().or_auto(),
        "The columns of free text, whose words become features. 'auto' recognises prose, and None has none.",
    )
    time_ordered: bool = _data(
        False,
        rules.FLAG,
        "The rows are in time order, so early stopping holds out the last ones, and target encoding uses "
        "only earlier rows.",
    )
    crosses: bool | str = _data(
        "auto",
        rules.one_of("auto", "categories", "numbers").or_else("False", lambda v: v is False),
        "Which features n_estimators='auto' may make of several columns: target means of combinations of "
        "categories; sums, differences, products and ratios of numbers; both; or none.",
    )
    subsample: Given[float | Auto] = _data(
        "auto",
        rules.FRACTION.or_auto(),
        "The fraction of rows sampled to find each tree's splits. In a plain booster, 'auto' means all, or "
        "on a large table as few as each tree needs, drawn by their gradients.",
    )
    sampling_method: str = _data(
        "uniform",
        rules.one_of("uniform", "gradient_based"),
        "How a number for subsample draws rows: uniformly, or favouring those with large gradients.",
    )
    colsample_bytree: Given[float | Auto] = _data(
        "auto",
        rules.FRACTION.or_auto(),
        "The fraction of features sampled for each tree. In a plain booster, 'auto' means 1.",
    )
    colsample_bynode: float | None = _data(
        None,
        rules.FRACTION.or_none(),
        "The fraction of the tree's features sampled for each node. None means half, but at least five "
        f"features. It means all in a plain booster on {LARGE_TABLE:,} rows or more, with "
        "interaction_constraints, or if the target has extreme outliers.",
    )

    multi_strategy: str | Sequence[Sequence[int]] = _outputs(
        "auto",
        rules.STRATEGY.or_auto(),
        "Whether a round adds one tree for all outputs or classes, one for each, or one for each list. In a "
        "plain booster, 'auto' means one for all.",
    )
    sketch: str | None = _outputs(
        "auto",
        rules.one_of("auto", "random_projection", "top_outputs", "random_sampling").or_none(),
        "How a tree's outputs are reduced to sketch_size for split search. Leaf values use all outputs. "
        "'auto' sketches above 8 outputs, or if sketch_size is set.",
    )
    sketch_size: int | None = _outputs(
        None,
        rules.whole(1).or_none(),
        "The number of outputs that split search uses. None chooses it from the number of outputs.",
    )
    constant_hessian: bool = _outputs(
        False,
        rules.FLAG,
        "Find splits as if every Hessian were 1, so that min_child_weight counts rows. Leaf values use the "
        "true Hessians.",
    )

    device: str = _resources(
        "auto",
        rules.DEVICE,
        "The device for training and, if it is usable, for prediction. 'auto' follows TALLYBOOST_DEVICE, "
        "else takes a usable GPU unless the fit is small, else the CPU.",
    )
    n_jobs: int | None = _resources(
        None,
        rules.THREADS.or_none(),
        "The number of CPU threads. None or -1 means every core that the process may use, -2 all but one.",
    )
    memory_limit: int | str | None = _resources(
        None,
        rules.SIZE.or_none(),
        "The maximum memory that a fit or a prediction allocates on its device, or on each worker's. None "
        "means the free memory.",
    )
    verbose: bool | int = _resources(
        False,
        rules.VERBOSITY,
        "True shows a progress bar, or plain lines if the output is a file. N prints a line every N rounds.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class RegressorParameters(Parameters):
    loss: Any = _boosting(
        "squared_error",
        rules.one_of(*REGRESSION_LOSSES)
        .or_else("one of tallyboost.losses", lambda v: isinstance(v, Objective))
        .or_else("your own function or Loss", rules.is_user_loss),
        "The regressor's loss.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParameters(Parameters):
    loss: Any = _boosting(
        "log_loss",
        rules.one_of("log_loss").or_else("your own function or Loss", rules.is_user_loss),
        "The classifier's loss.",
    )
    class_weight: Mapping[Any, float] | str | None = _data(
        None,
        rules.CLASS_WEIGHT.or_none(),
        "Multiplies the sample weights of each class. 'balanced' gives all classes the same total weight.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class RankerParameters(Parameters):
    loss: str = _boosting(
        "ndcg",
        rules.one_of(*RANKING_LOSSES),
        "The ranker's loss: LambdaMART for NDCG or for MAP, a logistic loss of pairs, or a softmax over each "
        "query.",
    )
    ndcg_exp_gain: bool | str = _boosting(
        "auto",
        Rule("True or False", rules.FLAG.accepts, str).or_auto(),
        "Whether a label's gain, in NDCG and the listwise loss, is 2^label - 1 and not the label. 'auto' "
        f"means True unless a training label is above {LARGEST_GRADE}.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SurvivalParameters(Parameters):
    loss: str = _boosting(
        "cox",
        rules.one_of(*SURVIVAL_LOSSES),
        "The survival model's loss: Cox's proportional hazards, or an accelerated failure time's family.",
    )


def _redeclared(name: str, default: Any, rule: Rule, doc: str) -> Any:
    return _parameter(Parameters.__dataclass_fields__[name].metadata["group"], default, rule, doc)


@dataclass(kw_only=True, eq=False, repr=False)
class DistributionParameters(Parameters):
    distribution: Any = _boosting(
        "normal",
        rules.one_of("normal", "lognormal", "gamma", "student_t", "poisson", "negative_binomial").or_else(
            "a tallyboost.distributions.Family",
            lambda v: isinstance(v, Unsaved) or rules.is_instance_with(v, "scipy_name"),
        ),
        "The family of distributions whose parameters the trees predict.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class GAMParameters(Parameters):
    """A GAM's parameters. Trees on one column learn little each, so there are many, with early stopping."""

    n_estimators: Given[int | Auto] = _redeclared(
        "n_estimators",
        5000,
        rules.whole(1),
        "The maximum number of boosting rounds, including those of a warm start's model.",
    )
    learning_rate: Given[float | Callable[[int], float] | Auto] = _redeclared(
        "learning_rate",
        "auto",
        Parameters.__dataclass_fields__["learning_rate"].metadata["rule"],
        "The shrinkage applied to each tree, or a function of the round. 'auto' rises from 0.1 to 1 over 900 "
        "rounds, and is half that for trees deeper than 1.",
    )
    early_stopping_rounds: Given[int | Auto | None] = _redeclared(
        "early_stopping_rounds",
        "auto",
        rules.whole(1).or_none().or_auto(),
        "Stop after this many rounds without improvement, and keep the rounds up to the best. 'auto' means "
        f"{AUTO_PATIENCE}. With fewer than {AUTO_MIN_ROWS} rows it holds none out, "
        f"and ends the fit {AUTO_ROUNDS} rounds after all columns and pairs have been added.",
    )
    max_depth: Given[int | Auto | None] = _redeclared(
        "max_depth",
        "auto",
        rules.whole(0).or_none().or_auto(),
        "The maximum depth of a tree. None or 0 means no limit. 'auto' means 1, or 3 if there are pairs.",
    )
    text_features: Sequence[str | int] | str | None = _redeclared(
        "text_features",
        None,
        rules.Rule("None, as words have no shape function", lambda v: v is None),
        "A GAM takes all text for categories.",
    )
    interactions: Given[int | Sequence[Sequence[str | int]]] = _trees(
        0,
        rules.whole(0).or_else(
            "a list of pairs of column names or positions",
            lambda v: rules.is_list(v) and all(map(rules.is_pair, v)),
        ),
        "The pairs of columns that also get shape functions: how many to find, or a list of them.",
    )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def seed_of(params: Parameters) -> int:
    given = params.random_state
    if isinstance(given, np.random.RandomState):
        return int(copy.deepcopy(given).randint(2**63, dtype=np.int64))
    return given or 0


def lists_columns(value: Any) -> bool:
    return rules.is_list(value) and len(value) > 0


def plain_values(params: Parameters) -> dict[str, Any]:
    """Return what "auto" means in a plain booster.

    A distribution's trees are shallower, as an overfitted mean leaves too small a spread. A GAM has meanings
    of its own for the rate and the depth.
    """
    values: dict[str, Any] = {"colsample_bytree": 1.0, "random_thresholds": None}
    values |= {"validation_fraction": 0.1, "multi_strategy": "multi_output_tree"}
    if is_additive(params):  # one round's gains say little of the next one's, which has another term
        return values | {"subsample": 1.0}
    depth = 4 if isinstance(params, DistributionParameters) else 6
    return values | {"n_estimators": AUTO_ROUNDS, "learning_rate": 0.1, "max_depth": depth}


def resolved(params: Parameters, **choices: Any) -> Parameters:
    """Return a copy in which each "auto" has its value among `choices`, or else a plain booster's."""
    other = copy.copy(params)
    for name, value in (plain_values(params) | choices).items():
        if is_auto(getattr(params, name)):
            setattr(other, name, value)
    return other


def is_additive(params: Parameters) -> bool:
    return isinstance(params, GAMParameters)


def weighs_classes(params: Parameters) -> bool:
    return isinstance(params, ClassifierParameters) and params.class_weight is not None


def max_pairs(params: Parameters) -> int:
    given: Any = params.interactions if isinstance(params, GAMParameters) else 0
    return int(given) if isinstance(given, Integral) else len(given)


def depth_of(params: Parameters) -> int | None:
    """Return `max_depth` with "auto" resolved. Stumps overfit a shape least, but a pair needs more depth."""
    if isinstance(params.max_depth, str):
        return 3 if max_pairs(params) else 1
    return params.max_depth


def is_auto_stopped(params: Parameters) -> bool:
    return isinstance(params.early_stopping_rounds, str)


def holds_rows_out(params: Parameters, n_rows: int) -> bool:
    """Say whether a fit that is given no eval set makes one."""
    return n_rows >= AUTO_MIN_ROWS if is_auto_stopped(params) else bool(params.early_stopping_rounds)


def finds_pairs(params: Parameters) -> bool:
    return max_pairs(params) > 0 and isinstance(vars(params)["interactions"], Integral)


def check(declared: type[Parameters] = Parameters, **values: Any) -> None:
    """Raise a ValueError that names the first of `values` that breaks its rule."""
    for name, value in values.items():
        rule = declared.__dataclass_fields__[name].metadata["rule"]
        if not rule.accepts(value):
            ours = objectives.estimator_for(value) if name == "loss" else None
            remedy = f"use {ours}" if ours else f"it must be {rule.expected}"
            raise ValueError(f"{name}={value!r} is not valid: {remedy}")


def built_in_class(params: Parameters) -> type[Parameters]:
    """Return the estimator's class or, if that is a user's, the one of ours that it derives from."""
    return next(kind for kind in type(params).__mro__ if kind.__module__.startswith("tallyboost."))


def check_for_fit(params: Parameters) -> None:
    """Check each parameter, and that they can work together."""
    declared = built_in_class(params)
    values = {name: getattr(params, name) for name in declared.__dataclass_fields__}
    check(declared, **values)
    for name, value in values.items():
        for item in value if rules.is_list(value) else [value]:
            if isinstance(item, Unsaved):
                raise ValueError(f"a model file holds no code: set {name}, which had {item.name}, before fit")
    _check_levers(params)
    if params.sampling_method == "gradient_based" and params.subsample in (1, "auto"):
        raise ValueError("sampling_method='gradient_based' needs a subsample below 1, such as 0.3")
    if params.sampling_method == "gradient_based" and isinstance(params, RankerParameters):
        raise ValueError(
            "sampling_method='gradient_based' draws single rows, and a ranker samples whole queries"
        )
    if params.max_drop not in (Parameters.max_drop, None) and not params.drop_rate:
        warnings.warn(f"max_drop={params.max_drop} has no effect without a drop_rate", stacklevel=2)
    if params.sketch is None and params.sketch_size is not None:
        raise ValueError("sketch_size needs a sketch, but sketch=None: leave one of them out")
    if max_pairs(params) and (depth_of(params) == 1 or params.max_leaves in (1, 2)):
        raise ValueError(
            f"interactions needs trees with two splits in a row, which max_depth={params.max_depth!r} and "
            f"max_leaves={params.max_leaves!r} do not allow: raise the limit, or ask for no pairs"
        )
    if params.sketch == "random_projection" and is_monotone(params):
        raise ValueError(
            "sketch='random_projection' mixes the outputs with random signs, so split search could not "
            "follow monotone_constraints: use sketch='auto' or another sketch"
        )


def lever_in_use(params: Parameters) -> str | None:
    """Return a setting that asks for more than a plain booster, if there is one."""
    if not is_auto(params.n_bags) and params.n_bags > 1:
        return f"n_bags={params.n_bags}"
    return None if params.crosses in ("auto", False) else f"crosses={params.crosses!r}"


def _check_levers(params: Parameters) -> None:
    """Check that what steers n_estimators="auto" can take effect."""
    n_bags = 1 if is_auto(params.n_bags) else params.n_bags
    if not is_auto(params.n_estimators):
        plain = f"n_estimators={params.n_estimators} is one plain booster"
        if lever := lever_in_use(params):
            raise ValueError(f"{lever} needs n_estimators='auto', but {plain}")
        if params.effort != "balanced":
            warnings.warn(f"effort={params.effort!r} has no effect: {plain}", stacklevel=2)
    if n_bags > 1 and params.time_ordered:
        raise ValueError(f"n_bags={n_bags} would validate on the past, which time_ordered=True rules out")
    if n_bags > 1 and not is_auto(share := params.validation_fraction) and n_bags * share > 1:
        raise ValueError(
            f"n_bags={n_bags} boosters cannot each hold out another validation_fraction={share} of the rows: "
            "lower one of them"
        )


def is_monotone(params: Parameters) -> bool:
    given: Any = params.monotone_constraints
    return given is not None and any(dict(given.items()).values() if rules.is_labelled(given) else given)


def learning_rate_of(params: Parameters, iteration: int) -> float:
    """Return the learning rate of one round, calling and checking the user's function if there is one."""
    if isinstance(params.learning_rate, str):  # the first steps are large, and gain most from shrinking
        return min(0.1 + iteration / 1000, 1.0) / (1 if depth_of(params) == 1 else 2)
    if not callable(params.learning_rate):
        return params.learning_rate
    with phases.opaque_step("callbacks", "learning_rate"):
        rate: Any = params.learning_rate(iteration)
    rate = rate.item() if getattr(rate, "shape", None) == () else rate
    if not (rules.RATE.accepts(rate) or (rules.is_a(rate, Real) and rate == 0)):
        raise ValueError(
            f"learning_rate gave {rate!r} for round {iteration}: it must give a number from 0 to 100"
        )
    return float(rate)
