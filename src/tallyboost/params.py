"""Every parameter: its default, its check and its documentation.

The estimators' signatures and docstrings, the command line's flags and `docs/parameters.md` are all
made from these declarations.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

MOST_BINS = 255


@dataclass(frozen=True)
class Rule:
    """The values that a parameter takes."""

    expected: str
    accepts: Callable[[Any], bool]
    parse: Callable[[str], Any] | None = None
    """Reads a value from the command line. None where text cannot express one."""

    def or_none(self) -> "Rule":
        return Rule(f"{self.expected}, or None", lambda v: v is None or self.accepts(v), self.parse)


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray | range) or hasattr(value, "to_list")


def _whole(low: int, high: int | None = None) -> Rule:
    expected = f"a whole number of at least {low}" if high is None else f"a whole number from {low} to {high}"
    return Rule(expected, lambda v: _is(v, Integral) and low <= v <= (high or math.inf), int)


def _number(expected: str, accepts: Callable[[float], bool]) -> Rule:
    return Rule(expected, lambda v: _is(v, Real) and math.isfinite(v) and accepts(v), float)


def _one_of(*choices: str) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda v: isinstance(v, str) and v in choices, str)


def _comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


_RATE = _number("a number above 0 and at most 100", lambda v: 0 < v <= 100)
_NON_NEGATIVE = _number("a number of at least 0", lambda v: v >= 0)
_FRACTION = _number("a number above 0 and at most 1", lambda v: 0 < v <= 1)
_FLAG = Rule("True or False", lambda v: isinstance(v, bool | np.bool_), bool)
_METRICS = Rule(
    "a metric's name or a list of names",
    lambda v: isinstance(v, str) or (_is_list(v) and len(v) > 0 and all(isinstance(m, str) for m in v)),
    _comma_list,
)
_COLUMNS = Rule(
    "a list of column names, of positions, or of one boolean for each column",
    lambda v: _is_list(v) and all(isinstance(c, str | Integral | np.bool_) for c in v),
    _comma_list,
)
_CALLBACKS = Rule(
    "a list of tallyboost.callbacks.Callback objects",
    lambda v: _is_list(v) and all(hasattr(c, "after_round") and not isinstance(c, type) for c in v),
)
_DEVICE = Rule(
    "'auto', 'cpu', 'cuda' or 'cuda:N'",
    lambda v: isinstance(v, str) and re.fullmatch(r"auto|cpu|cuda(:\d+)?", v) is not None,
    str,
)
_CLASS_WEIGHT = Rule(
    "'balanced' or a dict from label to a weight of at least 0",
    lambda v: (
        all(map(_NON_NEGATIVE.accepts, v.values()))
        if isinstance(v, Mapping)
        else isinstance(v, str) and v == "balanced"
    ),
    str,
)


def _parameter(default: Any, group: str, rule: Rule, doc: str) -> Any:
    return field(default=default, metadata={"group": group, "rule": rule, "doc": doc})


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters:
    """The parameters that all estimators share."""

    n_estimators: int = _parameter(100, "boosting", _whole(1), "The most rounds. A round adds one tree.")
    learning_rate: float = _parameter(
        0.1,
        "boosting",
        _RATE,
        "The weight of each tree.",
    )
    eval_metric: str | Sequence[str] | None = _parameter(
        None,
        "boosting",
        _METRICS.or_none(),
        "What to measure on each eval set; None means the loss. The first decides early stopping.",
    )
    early_stopping_rounds: int | None = _parameter(
        None,
        "boosting",
        _whole(1).or_none(),
        "Stop after this many rounds without a better value on the last eval set, and keep the best round.",
    )
    validation_fraction: float = _parameter(
        0.1,
        "boosting",
        _number("a number between 0 and 1", lambda v: 0 < v < 1),
        "The share of rows to hold out for early stopping when there is no eval set.",
    )
    callbacks: Sequence[Any] | None = _parameter(
        None, "boosting", _CALLBACKS.or_none(), "Called before the fit, after each round and at the end."
    )
    random_state: int | None = _parameter(
        0,
        "boosting",
        _whole(0, 2**64 - 1).or_none(),
        "The seed of all sampling. None means 0, so that every fit repeats.",
    )

    max_depth: int | None = _parameter(
        6, "trees", _whole(0).or_none(), "The most splits from root to leaf. None or 0 sets no limit."
    )
    max_leaves: int | None = _parameter(
        None, "trees", _whole(0).or_none(), "The most leaves in a tree. None or 0 sets no limit."
    )
    grow_policy: str = _parameter(
        "depthwise",
        "trees",
        _one_of("depthwise", "lossguide"),
        "Which splits get the leaves that max_leaves allows: the shallowest, or those that gain most.",
    )
    min_child_weight: float | None = _parameter(
        None,
        "trees",
        _NON_NEGATIVE.or_none(),
        "The least sum of weighted Hessians in a leaf, over all outputs. "
        "None means 0.1 for log loss, and for squared error 5 (less under 100 rows).",
    )
    min_samples_leaf: int = _parameter(
        1,
        "trees",
        _whole(1),
        "The fewest rows in a leaf, whatever their weights. "
        "Above 1 it doubles the histogram work, except for unweighted squared error.",
    )
    reg_lambda: float = _parameter(1.0, "trees", _NON_NEGATIVE, "The L2 penalty on leaf values.")
    reg_alpha: float = _parameter(0.0, "trees", _NON_NEGATIVE, "The L1 penalty on leaf values.")
    min_split_loss: float = _parameter(
        0.0, "trees", _NON_NEGATIVE, "The gain that a split must exceed (XGBoost's gamma)."
    )
    max_delta_step: float = _parameter(
        0.0, "trees", _NON_NEGATIVE, "The largest leaf value, before the learning rate. 0 sets no limit."
    )

    max_bin: int = _parameter(
        MOST_BINS,
        "data",
        _whole(2, MOST_BINS + 1),
        "The most bins for a column's values. Missing values have a bin besides, so 256 acts as 255.",
    )
    categorical_features: Sequence[str | int] | None = _parameter(
        None,
        "data",
        _COLUMNS.or_none(),
        "Columns of numbers to treat as categories. Text and categorical columns always are.",
    )
    time_ordered: bool = _parameter(
        False,
        "data",
        _FLAG,
        "The rows are in time order: early stopping holds out the last ones, "
        "and a category's target mean uses earlier rows only.",
    )
    subsample: float = _parameter(1.0, "data", _FRACTION, "Each row's chance to take part in a tree.")
    colsample_bytree: float = _parameter(1.0, "data", _FRACTION, "The share of features open to a tree.")
    colsample_bynode: float | None = _parameter(
        None,
        "data",
        _FRACTION.or_none(),
        "The share of the tree's features open to a node. None means half, but at least five features.",
    )

    device: str = _parameter(
        "auto",
        "resources",
        _DEVICE,
        "Where to train and, if it is usable, to predict. "
        "'auto' obeys TALLYBOOST_DEVICE, else takes a usable GPU, else the CPU.",
    )
    n_jobs: int | None = _parameter(
        None,
        "resources",
        Rule("a whole number other than 0", lambda v: _is(v, Integral) and v != 0, int).or_none(),
        "CPU threads. None or -1 means every core that the process may use, -2 all but one.",
    )
    verbose: bool | int = _parameter(
        False,
        "resources",
        Rule("True, False or a number of rounds", lambda v: _FLAG.accepts(v) or _whole(0).accepts(v), int),
        "True shows a progress bar, or plain lines where output is a file. N prints a line every N rounds.",
    )


@dataclass(kw_only=True, eq=False, repr=False)
class RegressorParameters(Parameters):
    loss: str = _parameter("squared_error", "boosting", _one_of("squared_error"), "The regressor's loss.")


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParameters(Parameters):
    loss: str = _parameter("log_loss", "boosting", _one_of("log_loss"), "The classifier's loss.")
    class_weight: Mapping[Any, float] | str | None = _parameter(
        None,
        "data",
        _CLASS_WEIGHT.or_none(),
        "Multiplies the classifier's training weights. 'balanced' gives all classes the same total.",
    )


def check(declared: type[Parameters] = Parameters, **values: Any) -> None:
    """Raise a ValueError that names the first of `values` that breaks its rule."""
    rules = {f.name: f.metadata["rule"] for f in fields(declared)}
    for name, value in values.items():
        if not rules[name].accepts(value):
            raise ValueError(f"{name}={value!r} is not valid: it must be {rules[name].expected}")


def describe(declared: type[Parameters]) -> str:
    """Return the Parameters section of a docstring."""
    entries = (
        f"{f.name} : {f.metadata['rule'].expected}, default={f.default!r}\n    {f.metadata['doc']}\n"
        for f in fields(declared)
    )
    return "Parameters\n----------\n" + "".join(entries)
