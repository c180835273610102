"""Checking a set's targets against the loss, and putting them in the form that the kernels take."""

import copy
import mmap

import numpy as np

from tallyboost.backends.device import Footprint, in_turn, nbytes
from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.vectors import check_margin_outputs
from tallyboost.exact.column_statistics import Columns, is_unknown
from tallyboost.exact.weights import Weights, check_some_positive, editable
from tallyboost.losses.objective import Objective, Traits
from tallyboost.losses.queries import Queries
from tallyboost.losses.regression import SquaredError
from tallyboost.losses.statistics import check_range
from tallyboost.training.memory.spec import FitSpec
from tallyboost.utils import phases
from tallyboost.utils.arrays import Array, row_ranges
from tallyboost.utils.threads import ThreadPool
from tallyboost.utils.tiles import MIN_BUDGET, Tiling

_TILE_ROWS = 1 << 15
_PAGES_PER_TASK = 1 << 12
_PREPARING_BYTES = 12  # for each row, at least


def temporary_bytes(n_rows: int, n_columns: int) -> int:
    """Return the most that preparing a worker's targets, labels or held-out rows takes for a while."""
    return n_rows * max(_PREPARING_BYTES, nbytes(np.float32, n_columns)) + MIN_BUDGET


def footprint(spec: FitSpec) -> Footprint:
    """Return what all sets' `Targets` keep, and what preparing them takes."""
    n_columns = 1 if spec.loss.n_classes else max(spec.n_outputs, spec.n_targets)
    targets, vectors, host_bytes = 0, 0, spec.device.host_bytes
    for rows in spec.sets:  # only metrics and gradient sources go on reading a file's vectors
        is_read = rows is not spec.train or not spec.loss.has_formula or bool(spec.params.verbose)
        targets += nbytes(np.float32, rows.n_rows, n_columns)
        vectors += nbytes(np.float32, rows.n_rows, rows.has_weights)
        vectors += host_bytes(rows.vector_bytes + rows.mapped_bytes * is_read)
    further = nbytes(np.float32, spec.train.n_rows, spec.n_members - 1)  # each booster has its own upload
    targets += spec.device.copy_bytes(further * n_columns)
    vectors += spec.device.copy_bytes(further)
    targets += host_bytes(sum(rows.n_rows for rows in spec.sets) * spec.loss.table_bytes)
    longest = max(rows.n_rows for rows in spec.sets)
    preparing = temporary_bytes(longest, spec.n_targets) + spec.train.mapped_bytes
    return Footprint({"targets": targets, "labels and weights": vectors}, host_bytes(preparing))


def scores_footprint(spec: FitSpec) -> Footprint:
    sets = [*[("training", spec.train)] * spec.n_members, *spec.evals.items()]
    sizes = [(f"{name} scores", rows.n_rows) for name, rows in sets if not rows.shares_scores]
    return in_turn(*(Footprint({name: nbytes(np.float32, n_rows, spec.n_outputs)}) for name, n_rows in sizes))


class Targets:
    """A set's checked targets and weights. The training set finds `base_score`. All workers take part."""

    @phases.timed("ingest", "targets")
    def __init__(
        self, examples: Examples, loss: Objective, threads: ThreadPool, base_score: np.ndarray | None = None
    ) -> None:
        self.y = examples.target[:, None] if examples.target.ndim == 1 else examples.target
        """The targets as given, `(rows, columns)`, or a classifier's class numbers."""
        self.given_weights, self.margin = examples.info.weight, examples.info.margin
        self.qid, self.position, self.prefix = examples.info.qid, examples.info.position, examples.prefix
        n_rows, n_columns = self.y.shape
        self.loss = loss
        self.weights = examples.weights()
        self.n_outputs, self.n_classes = loss.n_outputs(n_columns), loss.n_classes or None
        check_margin_outputs(self.margin, self.n_outputs, f"{self.prefix}base_margin")
        if base_score is None:
            base_score = loss.given_base_score(self.y, self.given_weights, self.weights.shard.comm.size)
        tiling = Tiling(threads, temporary_bytes(n_rows, n_columns))
        y = Columns.of(loss.target_table(self.y), self.weights, tiling)
        self.has_missing_y = y.has_missing_y
        """True if any worker has a NaN target."""
        self._check_domain(y)
        prepared = loss.prepare(y, self.margin, base_score, self._name)
        self.base_score, self._columns, self._origins, self.coverage, self.typical_row = prepared
        self.target = self._as_float32(self._columns, self._origins)
        self.traits = Traits()

    @property
    def for_encoding(self) -> np.ndarray:
        """The values that target encoding averages: `(columns of y, rows)`, or the class numbers."""
        return self.target[: self.y.shape[1]]

    def survey(self) -> None:
        """Find the training set's `traits`. All workers take part."""
        self.traits = self.loss.survey(self._columns)

    def rows(self, backend: Backend, bins: Array, scores: Array | None = None) -> Rows:
        if scores is None:
            scores = backend.zeros((self.n_outputs, len(self.y)), np.float32)
            if self.margin is not None and not self.loss.fits_residuals:
                self._write_margin(backend, self.margin, scores)
        values = None if self.weights.values is None else backend.asarray(self.weights.values)
        target, base_score = backend.asarray(self.target), backend.asarray(self.base_score)
        return Rows(bins, target, scores, base_score, self.weights, values, self.has_missing_y)

    def queries(self) -> Queries:
        """List a ranker's rows that have weight. All workers take part."""
        assert self.qid is not None
        return Queries.of(self.qid, self.y[:, 0], self.weights)

    def weighted(self, weights: Weights) -> "Targets":
        """Return the same targets and base score, for a booster that gives some rows no weight."""
        other = copy.copy(self)
        other.weights = weights
        return other

    def of_means(self) -> "Targets":
        """Return a family's targets as those of a plain regressor, whose scores are the means."""
        assert self._origins is not None
        plain = copy.copy(self)
        plain.loss, plain.n_outputs, plain.base_score, plain.margin = SquaredError(), 1, self._origins, None
        return plain

    def _write_margin(self, backend: Backend, margin: np.ndarray, scores: Array) -> None:
        largest = max(float(margin.max(initial=0)), -float(margin.min(initial=0)))
        check_range(largest, f"{self.prefix}base_margin")
        for rows in row_ranges(len(margin), _TILE_ROWS):
            for output in range(self.n_outputs):
                backend.write(scores[output, rows], margin[rows, output].astype(np.float32))

    def _as_float32(self, y: Columns, origins: np.ndarray | None) -> np.ndarray:
        """Return y as `(columns, rows)`. Rows of weight 0 get a harmless value, which overflows nothing."""
        target = np.empty((y.n_columns, len(self.y)), np.float32)
        harmless = (y.lows if origins is None else np.zeros(y.n_columns)).astype(np.float32)

        def write(rows: slice, outputs: slice) -> None:
            cells, out = y.read(rows, outputs), target[outputs, rows]
            if origins is not None:  # in float64, so that a large offset costs none of float32's 24 bits
                cells = cells.astype(np.float64)
                cells -= origins[outputs, None]
            out[...] = cells
            if self.weights.values is not None and self.weights.has_zeros:
                out[:, np.flatnonzero(self.weights.values[rows] == 0)] = harmless[outputs, None]

        # A tile writes to every output, so threads would all wait for the same fresh pages at once.
        pages = target.reshape(-1)[:: mmap.PAGESIZE // target.itemsize]
        y.tiling.threads.run(lambda part, _: pages[part].fill(0), row_ranges(len(pages), _PAGES_PER_TASK))
        y.tiling.run(write, len(self.y), slice(0, y.n_columns))
        return target

    def _check_domain(self, y: Columns) -> None:
        faulty = ~(self._admits(y.lows) & self._admits(y.highs)) & (y.totals > 0)
        if not faulty.any():
            return
        output, shard = int(faulty.argmax()), self.weights.shard
        row = int(y.first_rows(lambda cells: ~self._admits(cells))[output])
        local = (
            (int(shard.numbers(row)), self.y[row, output % self.y.shape[1]]) if row < len(self.y) else None
        )
        row, value = min(filter(None, shard.comm.all_gather(local)))
        raise ValueError(
            f"the loss {self.loss.name!r} needs {self._name(output)} to hold finite "
            f"{self.loss.domain.description}, but row {row} has {value:g}"
        )

    def _admits(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y) & self.loss.domain.admits(y)

    def _name(self, output: int) -> str:
        return self.prefix + ("y" if self.y.shape[1] == 1 else f"y[:, {output}]")


def without_unknown_rows(examples: Examples) -> Examples:
    """Give weight 0 to the rows that have no known target at all. All workers take part."""
    y, comm = examples.target, examples.shard.comm
    if y.ndim == 1:
        return examples
    tiles = row_ranges(len(y), _TILE_ROWS) if y.dtype.kind == "f" else []
    if not any(comm.all_gather(any(is_unknown(y, rows).any() for rows in tiles))):
        return examples
    check_some_positive(examples.info.weight, comm, f"{examples.prefix}sample_weight")
    weight = editable(examples.info.weight, len(y))
    for rows in tiles:
        weight[rows][is_unknown(y, rows)] = 0
    if not any(comm.all_gather(bool(weight.any()))):
        raise ValueError(f"{examples.prefix}y is NaN in every row that has weight: nothing is known")
    return examples.with_info(weight=weight)
