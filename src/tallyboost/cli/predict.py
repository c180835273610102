"""`tallyboost predict` writes a saved model's predictions for files."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tallyboost.cli import errors, flags
from tallyboost.cli.arguments import check_outputs
from tallyboost.cli.writing import TableWriter
from tallyboost.data.file_examples import find_targets, refuse_columns
from tallyboost.data.files import paths
from tallyboost.data.files.arrays import trimmed, words_to_null
from tallyboost.data.files.libsvm import LibsvmTable, is_libsvm
from tallyboost.data.files.table import FileTable, table_of
from tallyboost.estimators.loading import load
from tallyboost.estimators.saving import conventions_of


def run_predict(arguments: argparse.Namespace) -> None:
    writer = TableWriter(arguments.output, arguments.verbatim)
    files = paths.find(arguments.files)
    check_outputs(arguments, arguments.model, *files)
    # The model remembers the resources of the machine that trained it, which say nothing about this one.
    estimator = load(arguments.model).set_params(device="auto", n_jobs=None, memory_limit=None)
    estimator.set_params(**flags.parameters(arguments))
    if arguments.proba and not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"--proba needs a classifier, but {arguments.model} is a {_task_of(estimator)} model"
        )
    if arguments.times and not hasattr(estimator, "predict_survival_function"):
        raise ValueError(
            f"--times needs a survival model, but {arguments.model} is for {_task_of(estimator)}"
        )
    schema, options, trained = (
        estimator.model_.schema,
        flags.file_options(arguments),
        conventions_of(estimator),
    )
    n_outputs = estimator.model_.n_outputs * (1 + arguments.proba) + len(arguments.times)
    if is_libsvm(files, options, trained.zero_based is not None, trained):
        refuse_columns(files[0], options, ["--id"] * bool(arguments.id))
        rows = LibsvmTable(files, options, len(schema.columns), trained)
        columns = (_predicted_columns(estimator, X, arguments) for X, _, _ in rows.batches(n_outputs))
        batches: Iterator[pa.RecordBatch] = map(pa.record_batch, columns)
        context = rows.context
    else:
        table = FileTable(files, estimator.n_jobs, options, schema.names or (), trained)
        batches, context = _batches(estimator, table, n_outputs, arguments), table.context
    writer.write(batches)
    errors.print_notes(context)
    if writer.n_guarded:
        errors.warn(
            f"a spreadsheet would run {writer.n_guarded:,} of the cells as formulas, so they now start with "
            "an apostrophe. To write them as they are, pass --verbatim"
        )
    print(f"wrote {writer.n_rows:,} predictions to {arguments.output}")


def _task_of(estimator: Any) -> str:
    return next(
        (task for task, kind in flags.ESTIMATORS.items() if isinstance(estimator, kind)), "regression"
    )


def _batches(
    estimator: Any, table: FileTable, n_outputs: int, asked: argparse.Namespace
) -> Iterator[pa.RecordBatch]:
    ids = find_targets(table, asked.id)
    features = table.features_as_trained(estimator.model_.schema, [cells.name for cells in ids])
    wanted = [*((cells, None) for cells in ids), *features.values()]
    keeps_type = [all(part.is_typed and part.type == c.parts[0].type for part in c.parts) for c in ids]
    for batch in table.reader(wanted, n_outputs)():
        predicted, copied = _predicted_columns(estimator, table_of(features, batch[len(ids) :]), asked), {}
        for cells, column, is_kept in zip(ids, batch, keeps_type, strict=False):
            if cells.name.lower() in map(str.lower, predicted):
                raise ValueError(f"--id {cells.name} has the name of a column of predictions: rename it")
            copied[cells.name] = column if is_kept else words_to_null(trimmed(column).cast(pa.string()), [""])
        yield pa.record_batch(copied | predicted)


def _predicted_columns(estimator: Any, X: Any, asked: argparse.Namespace) -> dict[str, np.ndarray]:
    predictions = estimator.predict(X)
    if predictions.ndim == 1:
        columns = {"prediction": predictions}
    else:
        columns = {f"prediction_{output}": column for output, column in enumerate(predictions.T.copy())}
    if asked.times:
        columns["median_time"], curves = (
            estimator.predict_median_time(X),
            estimator.predict_survival_function(X, asked.times),
        )
        columns |= {
            f"survival_{time:.15g}": column for time, column in zip(asked.times, curves.T.copy(), strict=True)
        }
    if asked.proba:
        labels, shares = estimator.classes_.tolist(), estimator.predict_proba(X)
        for label, column in zip(labels, shares.T.copy(), strict=True):
            columns[f"probability_{str(label).lower() if isinstance(label, bool) else label}"] = column
    return columns
