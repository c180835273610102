"""The recipe of an automatic fit, as far as the parameters and the table's shape decide it.

Nothing here may depend on the device, the time or the memory limit.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from operator import attrgetter
from typing import Any, NamedTuple

from tallyboost.losses.objective import Objective
from tallyboost.params import AUTO_MIN_ROWS, FEW_OUTPUTS, Parameters, is_auto, resolved
from tallyboost.training.memory.spec import TreeDefaults


class TreeKind(NamedTuple):
    """The defaults of one booster in a bag. Unlike trees make unlike errors, which the average cancels."""

    max_depth: int
    subsample: float
    colsample_bytree: float
    random_thresholds: int | None
    defaults: TreeDefaults
    pace: float = 1.0
    """The factor on the learning rate, by which the kinds need about equally many rounds."""
    shares_trees: bool = True
    """False if a regression with few targets gets a tree for each."""

    def deeper(self) -> "TreeKind":
        """Return the kind for a table with much to learn, where chance costs more than it saves."""
        n_thresholds = self.random_thresholds and 4 * self.random_thresholds
        share = (1 + self.colsample_bytree) / 2
        return self._replace(
            max_depth=self.max_depth + 2,
            pace=0.75 * self.pace,
            colsample_bytree=share,
            random_thresholds=n_thresholds,
        )

    def exact(self) -> "TreeKind":
        """Return the kind that sees every row, column and threshold."""
        return self._replace(subsample=1.0, colsample_bytree=1.0, random_thresholds=None)


def _defaults(node_share: float, penalty_rows: float, leaf_size: float) -> TreeDefaults:
    return TreeDefaults(node_share, 3, penalty_rows, leaf_size, math.inf)


KINDS = (
    TreeKind(5, 0.8, 0.6, 6, _defaults(0.5, 0.3, 0.4), 1.2, shares_trees=False),
    TreeKind(4, 1.0, 0.7, None, _defaults(0.5, 0.5, 0.4), 1.5, shares_trees=False),
    TreeKind(8, 1.0, 0.6, 1, _defaults(0.3, 1.0, 2.0), 0.8),
    TreeKind(5, 0.9, 0.6, None, _defaults(0.5, 0.1, 0.2), 1.1),
    TreeKind(6, 0.8, 0.6, 3, _defaults(0.4, 0.5, 0.4), shares_trees=False),
)
"""The kinds that a bag's boosters take in turn. Their penalties are light, as the average regularises."""

LONE_KIND = TreeKind(6, 1.0, 1.0, None, TreeDefaults(many_rows=math.inf))
PROBE_KIND = TreeKind(5, 0.8, 1.0, None, _defaults(0.4, 3.0, 1.0))


class Effort(NamedTuple):
    """What one value of `effort` spends."""

    n_bags: int
    n_rounds: int
    """The rounds that each booster should need, at the rate that the probes choose."""
    rates: tuple[float, float]
    """The lowest and the highest such rate."""
    tolerance: float
    """The share of the loss by which it must fall, to count as progress."""
    n_probe_folds: int
    n_leading: int
    """The number of columns of each type whose crosses are tried."""
    n_crosses: int
    """The most features of each type of cross that are kept."""
    bagged_rows: int
    """Larger tables get one booster. Those of over twice so many get no probes either."""


EFFORTS = {
    "fast": Effort(3, 50, (0.1, 0.22), 1e-3, 1, 5, 10, 50_000),
    "balanced": Effort(5, 200, (0.04, 0.14), 3e-4, 2, 7, 16, 125_000),
    "best": Effort(10, 500, (0.015, 0.06), 0.0, 5, 9, 32, 500_000),
}

CELLS_PER_ROW = 100
"""A row with more columns and outputs than this counts as several towards `Effort.bagged_rows`."""

_ROUND_LIMIT = 3  # times those that a booster should need
_UNPROBED_ROUNDS = 800
_MAX_ROUNDS = 20_000
_USUAL_FOLD, _LONE_FOLD = 0.2, 0.15
_AMPLE_ROWS, _FEW_ROWS, _AMPLE_CELLS = 50_000, 5_000, 5_000_000
_REJOINED_SHARE, _MIN_REJOINED = 0.3, 10
_CATCH_UP = 3.0
"""In time order, the rejoined rounds' rates add up to this at least, which learns 95% of a recent change."""
_MIN_TREE_FEATURES = 8
_MIN_SURVIVAL_ROWS = 15
_DEEP_ROWS = 8_000  # fewer cannot fill the leaves of deeper trees


@dataclass(frozen=True)
class Recipe:
    """The boosters that an automatic fit trains, and how it stops them."""

    given: Parameters
    """The user's parameters, which have the last word wherever they are not "auto"."""
    kinds: tuple[TreeKind, ...]
    learning_rate: float
    max_rounds: int
    """The most rounds for each booster before the stop."""
    fraction: float
    """The share of the rows that each booster holds out, which may be none."""
    stops_by_folds: bool
    """False if an eval set decides the stop."""
    has_few_targets: bool
    is_probed: bool = False
    """True if probes are to refine this recipe."""
    crosses: tuple[Any, ...] = ()
    """The `Candidate`s that become features."""
    reasons: Mapping[str, str] = field(default_factory=dict)
    """Why each choice was made, by the name of its parameter."""

    @property
    def effort(self) -> Effort:
        return EFFORTS[self.given.effort]

    @property
    def rejoins(self) -> bool:
        """After the stop, each booster goes on with its held-out rows too, so that none is lost."""
        return self.stops_by_folds and not self.given.early_stopping_rounds

    def n_rejoined(self, n_rounds: int) -> int:
        """Return the rounds that each booster then adds to its `n_rounds`: more if it held more out."""
        share = _REJOINED_SHARE * math.sqrt(self.fraction / _USUAL_FOLD)
        to_catch_up = min(int(_CATCH_UP / self.learning_rate), self.max_rounds) * self.given.time_ordered
        return max(int(n_rounds * share), _MIN_REJOINED, to_catch_up) * self.rejoins

    def params_of(self, kind: TreeKind, n_features: int = 1) -> Parameters:
        """Return one booster's parameters. Its `n_estimators` is the most that all add together."""
        is_shared = kind.shares_trees or not self.has_few_targets
        return resolved(
            self.given,
            n_estimators=(self.max_rounds + self.n_rejoined(self.max_rounds)) * len(self.kinds),
            learning_rate=self.learning_rate * kind.pace,
            validation_fraction=self.fraction,
            max_depth=kind.max_depth,
            subsample=kind.subsample,
            colsample_bytree=min(max(kind.colsample_bytree, _MIN_TREE_FEATURES / n_features), 1.0),
            random_thresholds=kind.random_thresholds,
            multi_strategy="multi_output_tree" if is_shared else "one_output_per_tree",
        )

    @property
    def largest_params(self) -> Parameters:
        """Parameters that take as much memory as any booster's, but for copies of sampled features."""
        return self.params_of(
            max(self.kinds, key=lambda kind: kind.max_depth).exact()._replace(shares_trees=True)
        )

    def because(self, **reasons: str) -> "Recipe":
        """Return the recipe with further `reasons`, keyed by their parameters' names."""
        return replace(self, reasons={**self.reasons, **reasons})


def has_few_targets(loss: Objective, n_targets: int) -> bool:
    """Say whether this is a regression of several targets, but few enough for a tree each."""
    return 1 < n_targets <= FEW_OUTPUTS and loss.link.has_scale and not loss.only_orders_rows


def _fewest_rows(loss: Objective) -> int:
    """Return the fewest rows that get folds. Survival curves need held-out risks, however few."""
    return _MIN_SURVIVAL_ROWS if loss.is_survival else AUTO_MIN_ROWS


def obstacle(
    params: Parameters, loss: Objective, n_rows: int, has_unseen_set: bool, is_warm: bool
) -> str | None:
    """Say why an automatic fit must be a plain booster, if it must."""
    if params.drop_rate:
        return "DART changes the weights of earlier rounds"
    if loss.runs_user_code and not loss.is_distribution and params.eval_metric is None:
        return "a loss of your own needs an eval_metric to stop by"
    if is_warm and not has_unseen_set:
        return "a warm start needs an eval set to stop by, as its model may have seen any training row"
    if n_rows < _fewest_rows(loss) and not has_unseen_set:
        return f"{n_rows} rows are too few to validate on"
    return None


def first_recipe(
    params: Parameters, loss: Objective, shape: tuple[int, int, int], has_unseen_set: bool, is_warm: bool
) -> Recipe:
    """Return the recipe for a `shape` of so many rows, columns and columns of y."""
    (n_rows, n_columns, n_targets), effort = shape, EFFORTS[params.effort]
    n_outputs = loss.n_outputs(n_targets)
    size = n_rows * max((n_columns + n_outputs) / CELLS_PER_ROW, 1)
    n_bags, why = _bags(params, loss, effort, n_rows, size, is_warm)
    is_probed = n_rows >= AUTO_MIN_ROWS and size <= 2 * effort.bagged_rows and not is_warm
    if n_bags == 1 and has_unseen_set and not is_probed:
        fraction = 0.0
    elif not is_auto(params.validation_fraction):
        fraction = float(params.validation_fraction)
    elif n_bags > 1:
        fraction = 1 / n_bags
    else:
        ample = min(max(_AMPLE_CELLS // n_outputs, _FEW_ROWS), _AMPLE_ROWS)
        fraction = min(_LONE_FOLD, ample / n_rows)
    # The probes may only make the trees smaller, so the memory plan holds whatever they find.
    may_be_deep = n_rows >= _DEEP_ROWS and (is_probed or size > effort.bagged_rows)
    kinds = tuple(kind.deeper() if may_be_deep else kind for kind in kinds_of(n_bags))
    rate, rounds = effort.rates[1], _ROUND_LIMIT * effort.n_rounds
    if isinstance(params.learning_rate, Real):  # it may go as far as the highest rate would
        rate = float(params.learning_rate)
        rounds = min(max(int(rounds * effort.rates[1] / rate), rounds), _MAX_ROUNDS)
    rounds = rounds if is_probed else max(rounds, _UNPROBED_ROUNDS)
    recipe = Recipe(
        params,
        kinds,
        rate,
        rounds,
        fraction,
        not has_unseen_set,
        has_few_targets(loss, n_targets),
        is_probed,
    )
    unprobed = "a warm start has no probes" if is_warm else f"{n_rows:,} rows get no probes at this effort"
    return recipe.because(n_bags=why, learning_rate=unprobed, crosses=unprobed)


def kinds_of(n_bags: int) -> tuple[TreeKind, ...]:
    return (LONE_KIND,) if n_bags == 1 else tuple(KINDS[number % len(KINDS)] for number in range(n_bags))


def _bags(
    params: Parameters, loss: Objective, effort: Effort, n_rows: int, size: float, is_warm: bool
) -> tuple[int, str]:
    """Return the number of boosters, and the reason for it."""
    if not is_auto(params.n_bags):
        if is_warm and params.n_bags > 1:
            raise ValueError(f"warm_start goes on with one booster, so n_bags={params.n_bags} cannot hold")
        return int(params.n_bags), "given"
    alone = {
        "a warm start goes on with one booster": is_warm,
        "rows in time order allow only one fold, of the last ones": params.time_ordered,
        f"{n_rows} rows are too few for folds": n_rows < _fewest_rows(loss),
        "a table so large gains little from more": size > effort.bagged_rows,
    }
    if why := next((reason for reason, holds in alone.items() if holds), None):
        return 1, why
    most = effort.n_bags if is_auto(params.validation_fraction) else int(1 / params.validation_fraction)
    return min(effort.n_bags, most), f"effort={params.effort!r} on {n_rows:,} rows"


@dataclass(frozen=True, repr=False)
class RecipeReport:
    """What an automatic fit chose, and why. It prints as a table."""

    choices: dict[str, Any]
    """The choices by their parameters' names. Those of a bag's boosters are lists."""
    reasons: dict[str, str]

    @classmethod
    def of(cls, recipe: Recipe, n_features: int, crosses: list[str]) -> "RecipeReport":
        members = [recipe.params_of(kind, n_features) for kind in recipe.kinds]
        choices = {
            "n_estimators": "auto",
            "n_bags": len(members),
            "validation_fraction": round(recipe.fraction, 4),
        }
        for name in ("learning_rate", "max_depth", "subsample", "colsample_bytree", "random_thresholds"):
            if is_auto(getattr(recipe.given, name)):
                choices[name] = [value and round(value, 4) for value in map(attrgetter(name), members)]
        if recipe.has_few_targets and is_auto(recipe.given.multi_strategy):
            choices["multi_strategy"] = [member.multi_strategy for member in members]
        stop = "stopped by the held-out rows" if recipe.stops_by_folds else "stopped by the eval set"
        stop += f" within {recipe.max_rounds:,} rounds each" + ", and went on with all rows" * recipe.rejoins
        reasons = {
            "n_estimators": stop,
            **recipe.reasons,
        }
        choices["crosses"] = crosses
        return cls(choices, {name: reason for name, reason in reasons.items() if name in choices})

    @classmethod
    def plain(cls, n_rounds: int, reason: str) -> "RecipeReport":
        return cls({"n_estimators": n_rounds}, {"n_estimators": f"one plain booster, as {reason}"})

    def __repr__(self) -> str:
        width, lines = max(map(len, self.choices), default=0), []
        for name, value in self.choices.items():
            text = ("; ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)
            lines.append(
                f"{name:<{width}}  {text}" + (f"  ({self.reasons[name]})" if name in self.reasons else "")
            )
        return "\n".join(lines)
