"""A fit's sets as the planner sees them: their shapes, and the memory for reading them into bins."""

from dataclasses import replace

import numpy as np

from tallyboost.backends.device import Footprint, nbytes
from tallyboost.backends.protocol import Backend
from tallyboost.data.binning.scratch import cuts_bytes, min_scratch, min_sparse_scratch
from tallyboost.data.binning.sparse_binner import has_plain_numbers, most_column_bins
from tallyboost.data.examples import Examples
from tallyboost.losses.objective import Objective
from tallyboost.model.schema import BINS, Schema, row_width
from tallyboost.params import Parameters, is_additive, lists_columns
from tallyboost.training import holdout
from tallyboost.training.automatic.shapes import crossing_scratch
from tallyboost.training.memory.spec import FitSpec, SetShape
from tallyboost.training.sets import Sets, origin_of_bins
from tallyboost.utils import paging


def shapes_of(
    sets: Sets, params: Parameters, loss: Objective, backend: Backend, schema: Schema | None = None
) -> tuple[SetShape, dict[str, SetShape]]:
    """Return the training set's shape, and each eval set's. All workers take part."""

    may_be_sparse = allows_sparse_bins(params, schema)

    def shape_of(examples: Examples, n_derived_weights: int = 0) -> SetShape:
        shard, info, origin = examples.shard, examples.info, origin_of_bins(examples, backend, schema)
        made = info if len(shard.lengths) > 1 else examples.copied_info  # parts are joined
        if holdout.has_classes(params, examples):
            made |= info.only({"y"})
        nonzeros, table = examples.count_nonzeros() if may_be_sparse else None, examples.binned
        if table and table.is_sparse and not nonzeros:
            origin = "made"
        return SetShape(
            shard.n_rows,
            shard.total_rows,
            len(shard.own),
            info.weight is not None,
            info.margin is not None,
            origin,
            origin == "made" and paging.is_mapped(table and table.storage),
            vector_bytes=made.nbytes + n_derived_weights * info.only({"weight"}).nbytes,
            mapped_bytes=sum(array.nbytes for array in info.arrays().values() if paging.is_mapped(array)),
            n_borrowed_rows=loss.n_borrowed_rows(info.qid, shard),
            has_positions=info.position is not None,
            n_nonzeros=nonzeros.n_entries if nonzeros else None,
            longest_row=nonzeros.longest_row if nonzeros else 0,
            copy_bytes=nonzeros.copy_bytes if nonzeros else 0,
        )

    def eval_shape(examples: Examples) -> SetShape:
        shape = shape_of(examples)
        if (held := sets.held_out) is not None:
            shape = replace(shape, n_nonzeros=train.subset(len(held)).n_nonzeros, copy_bytes=0)
            return replace(shape, bins="made", vector_bytes=examples.info.nbytes + held.nbytes)
        return replace(shape, bins="given", shares_scores=True) if sets.is_training_set(examples) else shape

    train = shape_of(sets.train, sets.n_derived_weights)
    return train, {name: eval_shape(examples) for name, examples in sets.evals.items()}


def allows_sparse_bins(params: Parameters, schema: Schema | None = None) -> bool:
    """Sparse bins have no categories or text, and a GAM reads its columns' bins whole."""
    lists_any = lists_columns(params.categorical_features) or lists_columns(params.text_features)
    return not lists_any and not is_additive(params) and (schema is None or has_plain_numbers(schema))


def bins_footprint(spec: FitSpec, page_bytes: int | None) -> Footprint:
    """Return what `placement.bin_sets` keeps. A GPU's pages are in host memory, and a CPU's on disk."""
    device, width = spec.device, row_width(spec.n_stored_features)
    if page_bytes:
        written = sum(rows.n_rows * width for rows in spec.sets if rows.bins == "made")
        page = device.host_bytes(page_bytes + paging.EDGE_BYTES)
        return Footprint({"a page of bins": page}, on_disk=device.host_bytes(written))
    sets = {"bins": spec.train} | {f"{name} bins": rows for name, rows in spec.evals.items()}
    made = {name: spec.bins_bytes(rows) for name, rows in sets.items() if rows.bins != "given"}
    return Footprint(made) + _copies_footprint(spec)


def _copies_footprint(spec: FitSpec) -> Footprint:
    size = sum(rows.copy_bytes for rows in spec.sets if rows.n_nonzeros is not None)
    return Footprint({"CSC by row": spec.device.host_bytes(size)})


def cuts_footprint(spec: FitSpec) -> Footprint:
    n_columns = spec.n_columns * (spec.train.bins == "made")
    n_cuts = BINS * n_columns
    if (n_nonzeros := spec.train.n_nonzeros) is not None:  # once they are known, the binner has a copy
        n_cuts = (2 * spec.n_column_bins) or most_column_bins(n_columns, n_nonzeros * spec.n_workers, BINS)
    return Footprint({"cuts": spec.device.host_bytes(cuts_bytes(n_columns, n_cuts))})


def schema_footprint(spec: FitSpec) -> Footprint:
    """Return the least that finding the training set's cuts and levels takes while it lasts."""
    weights = spec.device.host_bytes(nbytes(np.float32, spec.train.n_rows, spec.train.has_weights))
    own = Footprint({"weights": weights}, _min_scratch(spec, spec.train, spec.train.total_rows))
    return own + cuts_footprint(spec) + _copies_footprint(spec) if spec.is_sparse else own


def binning_footprint(spec: FitSpec) -> Footprint:
    """Return the least that writing any set's bins takes while it lasts, besides the bins."""
    edges = 2 * paging.EDGE_BYTES * any(rows.copies_file for rows in spec.sets)  # of its bins and its codes
    held = spec.device.host_bytes(nbytes(np.int32, spec.train.n_rows, spec.n_coded) + edges)
    scratches = [_min_scratch(spec, rows, 0) for rows in spec.sets]
    encoding = spec.device.host_bytes(spec.encoding_scratch + crossing_scratch(spec))
    cuts = cuts_footprint(spec).resident if spec.is_sparse else 0
    return Footprint({"codes": held, "cuts": cuts}, max(*scratches, encoding))


def _min_scratch(spec: FitSpec, rows: SetShape, total_rows: int) -> int:
    if rows.n_nonzeros is not None:
        longest = rows.longest_row + spec.n_stored_features - spec.n_columns
        return min_sparse_scratch(total_rows, spec.n_columns, longest, not spec.device.is_host)
    size = min_scratch(rows.n_rows, total_rows, spec.n_columns, on_gpu=not spec.device.is_host)
    return size if rows.bins == "made" else 0
