"""What must be the same for a fit to go on from a checkpoint, as plain JSON values.

Nothing here depends on the device, the threads, the memory limit or the workers. Checkpoints store these
values, so a change to how they are made is a change of format.
"""

import dis
import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Set
from dataclasses import fields
from numbers import Real
from types import CellType
from typing import Any

import numpy as np

from tallyboost.backends.sparse_bins import SparseBins
from tallyboost.distributions.family import Family
from tallyboost.exact import hashing
from tallyboost.exact.communicator import Shard
from tallyboost.losses.custom import Loss, function_name
from tallyboost.losses.objective import Objective
from tallyboost.metrics.custom import Metric
from tallyboost.model.container import blocks
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Schema
from tallyboost.params import Parameters, built_in_class, is_auto, plain_values, resolved, seed_of
from tallyboost.params.rules import is_labelled
from tallyboost.training.targets import Targets
from tallyboost.utils.arrays import Array, row_ranges
from tallyboost.utils.tiles import Tiling

_WITHOUT_EFFECT = ("callbacks", "warm_start")
_DEFAULTS_OF_VERSION_1 = {"reg_lambda": 1, "subsample": 1, "max_drop": None}
_TILE_ROWS = 1 << 14
_ROW_KEY, _COLUMN_KEY = np.array([[1], [2]], np.uint64)


def of_parameters(params: Parameters, version: int) -> dict[str, Any]:
    """Return the parameters that shape the model, less defaults, so that a later release may add more.

    The defaults are a plain booster's, which is all that version 1 could hold.
    """
    kind, is_plain = built_in_class(params), version == 1 or not is_auto(params.n_estimators)
    defaults = {parameter.name: parameter.default for parameter in fields(kind)}
    if is_plain:
        by_data = {"random_thresholds": "auto"}
        params, defaults = resolved(params, **by_data), defaults | plain_values(params) | by_data
    defaults["n_estimators"] = plain_values(params).get("n_estimators", defaults["n_estimators"])
    described = {"the estimator": kind.__name__}  # each has its own defaults
    for parameter in fields(kind):
        if parameter.metadata["group"] != "resources" and parameter.name not in _WITHOUT_EFFECT:
            given = seed_of(params) if parameter.name == "random_state" else getattr(params, parameter.name)
            value = _plain(given, _outline if version > 1 else _call_text)
            if value != defaults[parameter.name]:
                described[parameter.name] = value
    for name, default in _DEFAULTS_OF_VERSION_1.items():
        if version == 1 and described.get(name, ...) == default:
            del described[name]
    return described


def _plain(value: Any, of_code: Callable[[Any], Any]) -> Any:
    """Return a parameter's value as JSON. `of_code` describes a user's function or object."""
    plain = functools.partial(_plain, of_code=of_code)
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if is_labelled(value):
        return sorted(([plain(key), plain(item)] for key, item in value.items()), key=repr)
    if isinstance(value, Set):
        return sorted(map(plain, value), key=repr)
    if hasattr(value, "__iter__") and not isinstance(value, bytes):
        return list(map(plain, value))
    if isinstance(value, Objective):
        return {type(value).__name__: plain(vars(value))}
    if isinstance(value, Metric):
        return [of_code(value), value.name, bool(value.greater_is_better)]
    is_code = callable(value) or isinstance(value, Loss | Family)
    return of_code(value) if is_code else str(value)


def _outline(code: Any) -> Any:
    """Return what shapes the model or its history. `user_code.py` compares what the code returns."""
    if isinstance(code, Metric):
        return None if code.name else function_name(code.function)
    if isinstance(code, Family):
        is_built_in = type(code).__module__.startswith("tallyboost.")
        return str(code) if is_built_in else ["your own", *code.parameters.values(), code.support]
    loss = code if isinstance(code, Loss) else Loss()
    return ["your own", *(value for value in (loss.link, loss.n_outputs) if value is not None)]


def _call_text(code: Any) -> str:
    """Return all that version 1 has of a user's code: its name, and some numbers that it was made with."""
    if isinstance(code, Metric):
        return _call_text(code.function)
    if isinstance(code, Family):
        return str(code)
    if isinstance(code, functools.partial):
        settings = [_call_text(code.func), *code.args, *code.keywords.values()]
    elif inspect.isfunction(code):  # its whole numbers may be counters
        names = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
        written = [*code.__code__.co_consts, *map(_contents, code.__closure__ or ())]
        written += map(code.__globals__.get, dict.fromkeys(names))
        settings = [*(value for value in written if isinstance(value, float)), *(code.__defaults__ or ())]
    else:
        settings = [getattr(code, name, None) for name in inspect.signature(type(code).__init__).parameters]
    shown = [str(value) for value in settings if isinstance(value, str | Real)]
    return f"{function_name(code)}({', '.join(shown)})"


def _contents(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


def of_data(
    schema: Schema,
    initial: Model | None,
    sets: Mapping[str, tuple[Array, Targets]],
    groups: np.ndarray | None,
    tiling: Tiling,
) -> dict[str, str | None]:
    """Return a digest of each part of the data, by its name in errors. All workers take part.

    `sets` has each set's bins and targets, by the prefix of those names.
    """
    columns = hashlib.sha256()
    for column in schema.columns:
        columns.update(repr((column.kind, column.origin, column.levels, column.cuts.tolist())).encode())
    digests: dict[str, str | None] = {"the values in X": columns.hexdigest()}
    digests["the model that warm_start continues"] = initial.fingerprint() if initial else None
    digests["the names or order of the eval sets"] = repr(list(sets))
    for prefix, (bins, targets) in sets.items():
        shard = targets.weights.shard
        vectors = {"y": targets.y, "sample_weight": targets.weights.values, "base_margin": targets.margin}
        for name, vector in vectors.items():
            digests[prefix + name] = None if vector is None else digest(vector, shard, tiling)
        digests[f"{prefix}X"] = _digest_of_bins(bins, shard, tiling)
        keys = {"qid": targets.qid, "position": targets.position, "groups": None if prefix else groups}
        for name, vector in keys.items():
            if vector is not None:
                words = vector.astype("<u8", copy=False).view("<u4").reshape(-1, 2)
                digests[prefix + name] = digest(words, shard, tiling, are_words=True)
    return digests


def as_in_version_1(data: dict[str, Any], kept: dict[str, Any]) -> dict[str, Any]:
    """Take an eval set's margin of zeros for none, which that version allowed beside a training margin.

    What `data` lacks cannot be compared, and counts as it was.
    """

    def is_new_zeros(name: str) -> bool:
        return name.endswith("'s base_margin") and not kept.get(name) and str(data[name]).endswith("0" * 16)

    return kept | {name: None if is_new_zeros(name) else value for name, value in data.items()}


def digest(table: Array, shard: Shard, tiling: Tiling, are_words: bool = False) -> str:
    """Sum each word times a hash of its row and one of its column, so that any division gives one total."""
    sums: list[int] = []
    first = 0

    def add(rows: slice, columns: slice) -> None:
        words = block[rows, columns] if are_words else hashing.float_words(block[rows, columns])
        width = words.shape[1] // (columns.stop - columns.start)
        by_row = words @ hashing.odd_factors(
            _COLUMN_KEY, np.arange(width * columns.start, width * columns.stop)
        )
        numbers = shard.numbers(np.arange(first + rows.start, first + rows.stop))
        sums.append(int(by_row @ hashing.odd_factors(_ROW_KEY, numbers)))

    for block in blocks(table):
        block = block[:, None] if block.ndim == 1 else block
        tiling.run(add, len(block), slice(0, block.shape[1]))
        first, sums[:] = first + len(block), [sum(sums)]
    return _total(sum(sums), shard)


def _digest_of_bins(bins: Array, shard: Shard, tiling: Tiling) -> str:
    if not isinstance(bins, SparseBins):
        return digest(bins.view(np.uint32), shard, tiling, are_words=True)
    by_row = bins.dot_words(hashing.odd_factors(_COLUMN_KEY, np.arange(bins.shape[1] // 4)))
    tiles = row_ranges(len(bins), _TILE_ROWS)
    numbers = (shard.numbers(np.arange(rows.start, rows.stop)) for rows in tiles)
    return _total(
        sum(
            int(by_row[rows] @ hashing.odd_factors(_ROW_KEY, own))
            for rows, own in zip(tiles, numbers, strict=True)
        ),
        shard,
    )


def _total(own: int, shard: Shard) -> str:
    return f"{shard.total_rows}:{sum(shard.comm.all_gather(own)) % 2**64:016x}"
