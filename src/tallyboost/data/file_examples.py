"""Reading files as `Examples`, with checked targets and weights. Each pass reads the files again."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from tallyboost.data.building import Binning
from tallyboost.data.examples import Examples
from tallyboost.data.files import paths
from tallyboost.data.files.column import LONGEST_CODE, FileColumn
from tallyboost.data.files.libsvm import LibsvmTable, is_libsvm
from tallyboost.data.files.options import Options, ReadContext
from tallyboost.data.files.table import Features, FileTable, table_of
from tallyboost.data.inputs.columns import Categories, Numbers, Values
from tallyboost.data.inputs.formats import MISSING_AMONG_TEXT
from tallyboost.data.inputs.table import Table, listed_positions
from tallyboost.data.inputs.vectors import read_groups
from tallyboost.data.text.prose import named_positions
from tallyboost.exact import formulas
from tallyboost.model.schema import Kind


def bin_files(
    given: paths.Location | Iterable[paths.Location],
    target: str | Sequence[str] | EllipsisType | None,
    weight: str | None,
    qid: str | None,
    categorical_features: Sequence[str | int] | None,
    reference: Examples | None,
    binning: Binning,
    options: Options,
) -> Examples:
    """Return the binned rows for the arguments of `Dataset.from_files`. `target` is `...` if not given."""
    files, trained = paths.find(given), reference.conventions if reference else None
    if is_libsvm(files, options, target is ..., trained):
        named = {"target": None if target is ... else target, "weight": weight, "qid": qid}
        refuse_columns(files[0], options, [argument for argument, name in named.items() if name is not None])
        table = LibsvmTable(files, options, reference.layout[1] if reference else None, trained)
        examples = read_libsvm(table, categorical_features, binning.memory_limit, reference)
        examples = examples.with_info(y=None) if target is None else examples
        binning, context = replace(binning, categorical_features=categorical_features), table.context
    elif target is ...:
        files[0].stat()
        raise TypeError(f"{files[0]} is no LibSVM file, so target must name a column, or be None")
    else:
        arguments = target, weight, qid, categorical_features, reference, binning, options
        examples, binning, context = _read_table(files, *arguments)
    examples = binning.build(examples)
    for warning in context.warnings:
        warnings.warn(warning, stacklevel=3)  # the caller of `from_files`
    return examples


def refuse_columns(path: Path, options: Options, arguments: Sequence[str]) -> None:
    """Refuse the `arguments` that name columns of a LibSVM file."""
    if arguments:
        raise ValueError(
            f"{path} is a LibSVM file, whose columns have no names: leave out {arguments[0]}. Its labels and "
            f"queries are read as they are. If it is a table, pass {options.spell(separator=' ')} or the like"
        )


def read_libsvm(
    table: LibsvmTable,
    categorical: Sequence[str | int] | None,
    limit: int | str | None,
    reference: Examples | None,
) -> Examples:
    """Make the first pass over the rows, as `read_examples` does."""

    def make_batches() -> Iterator[tuple[Any, ...]]:
        return ((X, y, None, queries) for X, y, queries in table.batches())

    examples = Examples.of_batches(make_batches, categorical, reference is None, limit)
    return replace(examples, conventions=table.conventions)


def _read_table(
    files: Sequence[Path],
    target: str | Sequence[str] | None,
    weight: str | None,
    qid: str | None,
    categorical_features: Sequence[str | int] | None,
    reference: Examples | None,
    binning: Binning,
    options: Options,
) -> tuple[Examples, Binning, ReadContext]:
    """Return the rows, `binning` with the positions of their categories, and what was found in reading."""
    schema, limit = binning.reference and binning.reference.schema, binning.memory_limit
    trained, reference_y = (reference.conventions, reference.info.y) if reference else (None, None)
    target_names = [] if target is None else [target] if isinstance(target, str) else target
    if not isinstance(target_names, Iterable) or not all(isinstance(name, str) for name in target_names):
        raise TypeError(f"target must be a column's name, a list of names or None, not {target!r:.80}")
    target_names = list(target_names)
    for argument, name in (("weight", weight), ("qid", qid)):
        if not isinstance(name, str | None):
            raise TypeError(f"{argument} must be the name of a column, not {type(name).__name__}")
    expected = target_names or (schema and schema.names) or ()
    table = FileTable(files, binning.n_jobs, options, expected, trained)
    targets = find_targets(table, target_names)
    weights, queries = (None if name is None else table.find(name) for name in (weight, qid))
    taken = [cells.name for cells in (*targets, weights, queries) if cells]
    entries = [] if categorical_features is None else list(categorical_features)
    of_features = [entry for entry in entries if entry not in [cells.name for cells in targets]]
    features = table.features_as_trained(schema, taken) if schema else {}
    names = tuple(features or table.others(taken))
    categorical = {names[i] for i in listed_positions(names, len(names), of_features)}
    prose = {names[i] for i in named_positions(names, len(names), binning.text_features)}
    features = features or table.features_of(table.guess_kinds(taken, categorical | prose))
    if reference_y is None:  # else their kind is known, and they can share the features' pass
        table.survey(targets)
    kind = _target_kind(targets, len(of_features) < len(entries), reference_y)
    positions = [position for position, name in enumerate(features) if name in categorical]
    examples = read_examples(table, features, targets, kind, positions, limit, reference, weights, queries)
    return examples, replace(binning, categorical_features=positions), table.context


def _target_kind(targets: Sequence[FileColumn], is_listed: bool, reference_y: np.ndarray | None) -> Kind:
    if len(targets) > 1 and is_listed:
        raise ValueError("categorical_features lists a target, but several targets must hold numbers")
    if len(targets) == 1 and reference_y is not None:
        return "number" if reference_y.dtype.kind in "biuf" else "category"
    if is_listed:
        return targets[0].kind_of_labels()
    return guess_target_kind(targets, "list the target in categorical_features")


def find_targets(table: FileTable, names: Sequence[str]) -> list[FileColumn]:
    return list({cells.name: cells for cells in map(table.find, names)}.values())


def guess_target_kind(targets: Sequence[FileColumn], remedy: str) -> Kind:
    """Infer what the targets hold. Errors suggest `remedy` for reading any cells as labels."""
    if len(targets) != 1:
        return "number"
    targets[0].category_hint = remedy
    if (kind := targets[0].guess_kind()) == "time":
        raise ValueError(f"{targets[0].describe(0)}, but needs numbers or labels. For labels, {remedy}")
    return kind


def read_examples(
    table: FileTable,
    features: Features,
    targets: Sequence[FileColumn],
    kind: Kind,
    categorical: Sequence[str | int] | None,
    memory_limit: int | str | None,
    reference: Examples | None,
    weight: FileColumn | None = None,
    qid: FileColumn | None = None,
) -> Examples:
    """Make the first pass over the rows. An eval set has the training set as its `reference`.

    Several targets give `y` as `(rows, targets)`, with NaN for what is not known.
    """
    leading: list[tuple[FileColumn, Kind]] = [(cells, kind) for cells in targets]
    leading += [(weight, "number")] if weight else []
    leading += [(qid, qid.kind_of_labels())] if qid else []
    start = table.reader([*leading, *features.values()])

    def make_batches() -> Iterator[tuple[Table, np.ndarray | None, np.ndarray | None, Values | None]]:
        first_row, batches = 0, start()
        for batch in batches:
            X, y, own_weights = table_of(features, batch[len(leading) :]), None, None
            if len(targets) == 1:
                y = _only_target(targets[0], kind, batch[0], first_row, batches)
            elif targets:
                y = np.column_stack([_floats(column) for column in batch[: len(targets)]])
                is_open = (y == np.inf) & [False, True] if len(targets) == 2 else False  # a censored time
                refuse_first(targets, np.isinf(y) ^ is_open, "a finite number, or nothing", first_row)
            if weight:
                own_weights = _floats(batch[len(targets)])
                faulty = ~np.isfinite(own_weights) | (own_weights < 0)
                refuse_first([weight], faulty, "a finite weight of at least 0", first_row)
            queries = None
            if qid:
                queries = batch[len(leading) - 1]
                refuse_first([qid], _unusable(queries), "a query in every row", first_row)
            yield X, y, own_weights, queries
            first_row += X.n_rows

    examples = Examples.of_batches(make_batches, categorical, reference is None, memory_limit)
    y = examples.info.y
    if y is not None and y.dtype == object and table.context.options.merge_case is not False:
        y = _in_one_case(y, table.context, targets[0], reference.info.y if reference else None)
    conventions = table.context.conventions(table.has_header, table.n_stored)
    return replace(examples.with_info(y=y), conventions=conventions, qid_column=qid.name if qid else None)


def read_log_exposure(table: FileTable, exposure: FileColumn) -> np.ndarray:
    """Return the logarithm of each row's exposure as `(rows, 1)`, in a pass of its own."""
    exposures = np.concatenate([_floats(column) for (column,) in table.reader([(exposure, "number")])()])
    refuse_first([exposure], ~(np.isfinite(exposures) & (exposures > 0)), "an exposure above 0")
    return formulas.log(exposures)[:, None]  # NumPy's last bits differ among machines


def read_file_groups(table: FileTable, groups: FileColumn) -> np.ndarray:
    """Return the hash of each row's group, in a pass of its own."""
    hashes, first_row = [], 0
    for (column,) in table.reader([(groups, groups.kind_of_labels())])():
        refuse_first([groups], is_missing := _unusable(column), "a group in every row", first_row)
        hashes.append(read_groups(column, len(is_missing), groups.label))
        first_row += len(is_missing)
    return np.concatenate(hashes)


def refuse_first(
    columns: Sequence[FileColumn | LibsvmTable], faulty: np.ndarray, needed: str, first_row: int = 0
) -> None:
    if faulty.any():
        row, column = divmod(int(faulty.argmax()), len(columns))
        raise ValueError(f"{columns[column].describe(first_row + row)}, but needs {needed}")


def _only_target(
    cells: FileColumn, kind: Kind, column: Any, first_row: int, later: Iterator[list[Values]]
) -> np.ndarray:
    if (unusable := _unusable(column)).any():
        count = unusable.sum() + sum(_unusable(batch[0]).sum() for batch in later)
        needed = f"a target in every row: fill in or remove such rows ({count:,} in all)"
        if kind == "category" and (words := MISSING_AMONG_TEXT.intersection(cells.survey.words) - {""}):
            needed += (
                f". If {min(words)!r} is a label, pass {cells.context.options.spell(not_missing=min(words))}"
            )
        refuse_first([cells], unusable, needed, first_row)
    return np.array(column.levels, object)[column.codes] if kind == "category" else _numbers(column).values


def _unusable(column: Values) -> np.ndarray:
    return column.codes < 0 if isinstance(column, Categories) else ~np.isfinite(_floats(column))


def _numbers(column: Values) -> Numbers:
    if isinstance(column, Categories):  # of numbers or booleans
        return Numbers(column.look_up(np.array(column.levels), 0), column.codes < 0)
    assert isinstance(column, Numbers)
    return column


def _floats(column: Values) -> np.ndarray:
    values, missing = (numbers := _numbers(column)).values.astype(np.float64, copy=False), numbers.missing
    return values if missing is None else np.where(missing, np.nan, values)


def _in_one_case(
    y: np.ndarray, context: ReadContext, target: FileColumn, trained: np.ndarray | None
) -> np.ndarray:
    """Give each class one spelling: that in training, or else its commonest."""
    merge_case, spell = context.options.merge_case, context.options.spell
    counts = Counter(y.tolist())
    known = {} if trained is None else dict.fromkeys(map(str, dict.fromkeys(trained.tolist())))
    spellings: dict[str, str] = {}
    for label in (*known, *sorted(counts, key=lambda label: (-counts[label], label))):
        spellings.setdefault(label.casefold(), label)
    usual = {label: label if label in known else spellings[label.casefold()] for label in counts}
    if not (odd := [label for label in counts if usual[label] != label]):
        return y
    found = f"{target.describe(int((y == odd[0]).argmax()))}, and elsewhere {usual[odd[0]]!r}"
    if merge_case is None and (len(spellings) == 1 or max(map(len, counts)) <= LONGEST_CODE):
        context.warn(f"{found}. They are two classes. To make them one, pass {spell(merge_case=True)}")
        return y
    if merge_case is None:
        context.warn(f"{found}. They are one class. To keep them apart, pass {spell(merge_case=False)}")
    return np.array([usual[label] for label in y.tolist()], object)
