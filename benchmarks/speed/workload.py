"""What is timed: a table's shape, a model's settings, and who takes part."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.speed.targets import Target

MAX_BIN = 255
MAX_HELD_OUT_ROWS = 200_000
WARM_UP_ROWS = 20_000  # few, as a peer's own allocator may keep their memory for the timed fit
WARM_UP_ROUNDS = 3
THREADS = {"tallyboost-one-thread": 1, **{f"tallyboost-{n}-threads": n for n in (2, 4, 8, 16, 32, 64)}}
"""The contenders that do not take the threads of the run."""


@dataclass(frozen=True)
class Workload:
    name: str
    device: str
    rows: int
    columns: int
    contenders: tuple[str, ...]  # ratios are to the first
    targets: tuple[Target, ...]
    case: str = ""  # tells apart those of one name
    optional: bool = False  # run only if named
    task: str = "regression"
    row_entries: int = 0  # if given, the table is a sparse matrix with about so many in a row
    outputs: int = 1
    rounds: int = 0  # 0 bins the data and stops
    our_rounds: int | None = None  # tallyboost's, where it may take more than the peers
    learning_rate: float = 0.1
    max_depth: int | None = None
    max_leaves: int | None = None  # if given, trees grow leaf by leaf
    weighted: bool = False
    sampled: bool = False  # tallyboost has its own choice of rows and columns, and else all
    eval_set: bool = False
    eval_metric: str | None = None  # tallyboost's. Peers evaluate their own loss, which is as much work.
    cupy_input: bool = False
    folder: Path | None = None  # holds a real table, named `case`
    model: "Workload | None" = None  # if given, this fit is not timed, and its model answers for `rows`
    row_by_row: bool = False  # a call for each row
    by_round: bool = False  # the contenders are variants of tallyboost, whose rounds take turns
    cold: bool = False  # no kernel has been compiled
    once: bool = False  # one run, and no warm-up
    tenth: str | None = None  # the field that the contender `tallyboost-tenth` has a tenth of
    threads: int | None = None  # if it does not take those of the run

    @property
    def label(self) -> str:
        return f"{self.name}, {self.case}" if self.case else self.name

    @property
    def eval_rows(self) -> int:
        return self.rows // 5 if self.eval_set else 0

    @property
    def held_out_rows(self) -> int:
        if self.name == "small":
            return self.rows // 4
        return min(self.rows, MAX_HELD_OUT_ROWS) if self.rounds else 0

    @property
    def cells(self) -> int:
        """The number of cells in the tables that a fit is given."""
        return (self.rows + self.eval_rows) * self.columns

    @property
    def shape(self) -> str:
        details = [
            self.rows and f"{self.rows:,} x {self.columns:,}",
            self.row_entries and f"{self.row_entries} non-zeros a row",
            self.outputs > 1 and f"{self.outputs} outputs",
            self.max_depth and f"depth {self.max_depth}",
            self.max_leaves and f"{self.max_leaves} leaves",
            self.rounds and f"{self.rounds} rounds",
            self.our_rounds and f"{self.our_rounds} for tallyboost",
            self.eval_set and "an eval set",
            self.model and f"{self.model.rounds} trees of depth {self.model.max_depth}",
        ]
        return ", ".join(filter(None, details))

    @property
    def title(self) -> str:
        return ": ".join(filter(None, [f"{self.label} on {self.device}", self.shape]))

    def only(self, names: Collection[str]) -> "Workload":
        return replace(self, contenders=tuple(name for name in self.contenders if name in names))

    def given_to(self, contender: str) -> "Workload":
        if contender == "tallyboost-tenth":
            return replace(self, **{self.tenth: getattr(self, self.tenth) // 10})
        return replace(self, threads=THREADS[contender]) if contender in THREADS else self

    def capped(self, rows: int, rounds: int) -> "Workload":
        rounds = min(self.rounds, rounds)
        ours = self.our_rounds and round(self.our_rounds * rounds / self.rounds)
        return replace(self, rows=min(self.rows, rows), rounds=rounds, our_rounds=ours)

    def shortened(self, share: float) -> "Workload":
        """Return a workload of fewer rounds on the whole table, with the cache behaviour of the full fit."""
        if self.model:
            return replace(self, rows=max(round(self.rows * share), 1))
        return self.capped(self.rows, max(round(self.rounds * share), 1))

    def quick(self) -> "Workload":
        """Return a tiny version that shows in seconds that everything runs. Its ratios mean little."""
        many_fits = self.outputs > 1 or self.name == "search"
        return replace(
            self.capped(min(self.rows // 10, 1_000 if many_fits else 5_000), 2 if many_fits else 5),
            columns=min(self.columns, 20 * (self.row_entries or 1)),
            outputs=min(self.outputs, 20),
            max_depth=self.max_depth and min(self.max_depth, 4),
            max_leaves=self.max_leaves and min(self.max_leaves, 8),
            model=self.model and self.model.quick(),
            once=self.name == "startup",  # it has no size
        )

    def warm_up(self, contender: str) -> "Workload":
        """Return the warm-up. tallyboost gets the whole table, whose size selects the kernels to compile."""
        rows = max(self.rows // 10, 1) if self.model else self.rows
        if not contender.startswith("tallyboost"):
            rows = min(rows, WARM_UP_ROWS)
        return self.capped(rows, 1 if self.outputs > 1 or self.name == "search" else WARM_UP_ROUNDS)
