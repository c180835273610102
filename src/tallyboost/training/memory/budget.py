"""The bytes that a fit takes on its device under a schedule.

Each component reports its own `Footprint`, and this module composes them. `tests/training/test_memory.py`
holds the sum to measurements from outside.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from tallyboost.backends.device import Footprint, in_turn
from tallyboost.exact.communicator import EXCHANGE_BYTES
from tallyboost.training import targets
from tallyboost.training.automatic import shapes as bag_shapes
from tallyboost.training.evaluation import evaluator
from tallyboost.training.memory import shapes
from tallyboost.training.memory.spec import FitSpec
from tallyboost.training.tree import builder
from tallyboost.training.tree.settings import Schedule, settings_for
from tallyboost.training.variants import calibration_rows, interactions, position_bias
from tallyboost.utils import sizes

_MAX_SCRATCH = 256 << 20  # more makes binning no faster
_FINISHING_SHARE = 10


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """The bytes that a fit takes on its training device. It prints as a table."""

    device: str
    buffers: dict[str, int]
    """The bytes of each buffer, by name."""
    trees: int
    """The most that the fitted trees can take. They are on the host, and outside the limit."""
    limit: int | None
    schedule: str
    """How the work is arranged to keep to the limit, in words."""
    peak: int | None = None
    """The most bytes that the buffers held at once, which is known after a fit."""

    @property
    def total(self) -> int:
        return sum(self.buffers.values())

    def __repr__(self) -> str:
        lines = sorted(self.buffers.items(), key=lambda item: -item[1])
        totals = {f"total on {self.device}": self.total, "limit": self.limit, "measured peak": self.peak}
        lines += [(name, size) for name, size in totals.items() if size is not None]
        lines.append(("trees at most, outside the limit", self.trees))
        width = max(len(name) for name, _ in lines)
        table = [f"{name:<{width}}  {sizes.describe(size):>9}" for name, size in lines]
        table.insert(len(self.buffers), "-" * len(table[0]))
        return "\n".join([*table, self.schedule])


@dataclass(frozen=True)
class Budget:
    """A fit's schedule, and the bytes that each of its stages may take under it."""

    spec: FitSpec
    schedule: Schedule
    report: MemoryPlan
    total: int
    disk_bytes: int
    """The bytes of bins that the fit pages to files of its own."""
    schema_scratch: int
    """The bytes that finding cuts and levels may take, out of the buffers that are yet to be allocated."""
    binning_scratch: int
    spent_on_schema: int
    """The most that the fit holds while it finds cuts and levels, which a revised budget must count."""
    beside_schema: int
    """The part of that which is no scratch."""

    @property
    def spare_for_text(self) -> int | None:
        """The host memory that reading free text may take, if that is limited."""
        if (limit := self.report.limit) is None or not self.spec.device.is_host:
            return None
        return limit - self.beside_schema - self.report.buffers.get("overhead", 0)

    def having_spent(self, text_bytes: int) -> "Budget":
        """Count the host memory that free text takes in the place of `schema_scratch`."""
        spent = self.beside_schema + self.spec.device.host_bytes(text_bytes)
        return replace(self, spent_on_schema=max(self.spent_on_schema, spent))


def budget_of(spec: FitSpec, schedule: Schedule, limit: int | None, spent: int = 0) -> Budget:
    """Add up the components' footprints by stage. `spent` is an earlier budget's `spent_on_schema`."""
    device, settings, n_threads = spec.device, settings_for(spec, schedule), schedule.n_threads
    vectors, bins = targets.footprint(spec), shapes.bins_footprint(spec, schedule.page_bytes)
    bins += bag_shapes.bins_footprint(spec, bool(schedule.page_bytes)) + bag_shapes.folds_footprint(spec)
    measured = spec.evals.values() or [spec.train] * bool(spec.params.verbose)
    training = in_turn(
        Footprint(vectors.buffers) + bins + shapes.cuts_footprint(spec) + targets.scores_footprint(spec),
        *[builder.footprint(spec, settings, schedule)] * spec.n_members,
        bag_shapes.held_out_footprint(spec, n_threads),
        *(evaluator.footprint(spec, rows, n_threads) for rows in measured),
        interactions.footprint(spec),
        calibration_rows.footprint(spec),
        position_bias.footprint(spec, n_threads),
    )

    # A tree is finished in pieces, but each node takes some memory, and they are often far fewer than they
    # could be. So the host's plan sets a tenth aside, and the rest of that worst case counts with the trees.
    finishing = builder.finishing_footprint(spec, settings, n_threads)
    set_aside = max(training.resident // _FINISHING_SHARE, finishing.temporary)
    excess = device.host_bytes(max(finishing.total - set_aside, 0))
    buffers = Counter({**training.buffers, "scratch": training.temporary + finishing.total - excess})

    # Earlier stages use the memory of the buffers that come later, and need more only for narrow tables.
    prepared = Footprint({"targets": device.host_bytes(vectors.resident)})
    schema = prepared + shapes.schema_footprint(spec)
    binning = prepared + bins + shapes.binning_footprint(spec)
    reading = max(prepared.resident + vectors.temporary, schema.total, binning.total, spent)
    buffers["reading the data"] = max(reading - buffers.total(), 0)
    schema_scratch, binning_scratch = (
        min(buffers.total() - stage.resident, max(_MAX_SCRATCH, stage.temporary))
        for stage in (schema, binning)
    )

    exchange = device.host_bytes(EXCHANGE_BYTES * (spec.n_workers > 1))
    overhead = device.overhead(buffers.total(), n_threads, len(spec.sets), spec.n_outputs)
    buffers["overhead"] = overhead + exchange
    trees = builder.model_bytes(spec, settings) + excess
    report = MemoryPlan(device.name, dict(+buffers), trees, limit, _in_words(spec, schedule, settings))
    scratches = (schema_scratch, binning_scratch, schema.resident + schema_scratch, schema.resident)
    return Budget(spec, schedule, report, report.total, training.on_disk, *scratches)


def _in_words(spec: FitSpec, schedule: Schedule, settings: Any) -> str:
    words = ["sorted entries" if spec.sorts_entries else f"a pool of {settings.n_slots:,} histograms"]
    if spec.is_sparse:
        words.append("sparse bins")
    if settings.block_features < settings.n_features:
        words.append(f"features in blocks of {settings.block_features:,}")
    if schedule.page_bytes:
        words.append("bins paged from " + ("a file" if spec.device.is_host else "host memory"))
    if schedule.n_threads < spec.n_threads:
        words.append(f"{schedule.n_threads} of {spec.n_threads} threads")
    return "schedule: " + ", ".join(words)
