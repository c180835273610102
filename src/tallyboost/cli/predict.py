"""`tallyboost predict` writes a saved model's predictions for files."""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tallyboost.cli import errors, flags
from tallyboost.cli.arguments import check_outputs
from tallyboost.cli.exposure import exposure_margin
from tallyboost.cli.writing import TableWriter
from tallyboost.data.file_examples import find_targets, read_log_exposure, refuse_columns
from tallyboost.data.files import paths
from tallyboost.data.files.arrays import trimmed, words_to_null
from tallyboost.data.files.column import FileColumn
from tallyboost.data.files.libsvm import LibsvmTable, is_libsvm
from tallyboost.data.files.table import FileTable, table_of
from tallyboost.estimators.loading import load
from tallyboost.estimators.saving import conventions_of
from tallyboost.estimators.serving import for_this_machine
from tallyboost.model.elements import user_names


def run_predict(arguments: argparse.Namespace) -> None:
    writer = TableWriter(arguments.output, arguments.verbatim)
    files = paths.find(arguments.files)
    check_outputs(arguments, arguments.model, *files)
    estimator = for_this_machine(load(arguments.model)).set_params(**flags.parameters(arguments))
    _check(estimator, arguments)
    schema, options, trained = (
        estimator.model_.schema,
        flags.file_options(arguments),
        conventions_of(estimator),
    )
    n_outputs = estimator.model_.n_outputs * (1 + arguments.proba) + len(arguments.times)
    n_outputs += estimator.model_.n_outputs * estimator.n_features_in_ * bool(arguments.reasons)
    if is_libsvm(files, options, trained.zero_based is not None, trained):
        refuse_columns(files[0], options, ["--id"] * bool(arguments.id))
        rows = LibsvmTable(files, options, len(schema.columns), trained)
        columns = (_predicted_columns(estimator, X, None, arguments) for X, _, _ in rows.batches(n_outputs))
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


def _check(estimator: Any, asked: argparse.Namespace) -> None:
    """Refuse flags that this model cannot serve."""
    path, task = asked.model, _task_of(estimator)
    if asked.proba and not hasattr(estimator, "predict_proba"):
        raise ValueError(f"--proba needs a classifier, but {path} is a {task} model")
    if asked.times and not hasattr(estimator, "predict_survival_function"):
        raise ValueError(f"--times needs a survival model, but {path} is for {task}")
    if asked.interval and not hasattr(estimator, "predict_interval"):
        raise ValueError(f"--interval needs a model that was trained with --distribution, but {path} was not")
    if (asked.exposure or asked.no_exposure) and not conventions_of(estimator).exposure:
        raise ValueError(f"{path} was trained without --exposure, so it takes none")
    has_one_score = estimator.model_.link == "softmax" or hasattr(estimator, "predict_interval")
    if asked.reasons and estimator.model_.n_outputs > 1 and not has_one_score:
        raise ValueError(f"--reasons explains one prediction for each row, but {path} has several outputs")


def _task_of(estimator: Any) -> str:
    return next(
        (task for task, kind in flags.ESTIMATORS.items() if isinstance(estimator, kind)), "regression"
    )


def _batches(
    estimator: Any, table: FileTable, n_outputs: int, asked: argparse.Namespace
) -> Iterator[pa.RecordBatch]:
    ids = find_targets(table, asked.id)
    exposure = None if asked.no_exposure else _find_exposure(table, asked.exposure)
    taken = [cells.name for cells in (*ids, exposure) if cells]
    features = table.features_as_trained(estimator.model_.schema, taken)
    margins = exposure_margin(estimator, read_log_exposure(table, exposure)) if exposure else None
    wanted = [*((cells, None) for cells in ids), *features.values()]
    keeps_type = [all(part.is_typed and part.type == c.parts[0].type for part in c.parts) for c in ids]
    for batch in table.reader(wanted, n_outputs)():
        X = table_of(features, batch[len(ids) :])
        margin, margins = (None, None) if margins is None else np.split(margins, [X.n_rows])
        predicted, copied = _predicted_columns(estimator, X, margin, asked), {}
        for cells, column, is_kept in zip(ids, batch, keeps_type, strict=False):
            if cells.name.lower() in map(str.lower, predicted):
                raise ValueError(f"--id {cells.name} has the name of a column of predictions: rename it")
            copied[cells.name] = column if is_kept else words_to_null(trimmed(column).cast(pa.string()), [""])
        yield pa.record_batch(copied | predicted)


def _find_exposure(table: FileTable, given: str | None) -> FileColumn | None:
    trained = table.context.trained
    if not (name := given or trained.exposure):
        return None
    try:
        if not (given or table.has_header or table.n_stored == trained.n_columns):
            raise ValueError(
                f"{table.path} has no header, and its columns are not where they were in training"
            )
        return table.find(name)
    except ValueError as error:
        raise ValueError(
            f"{error}. The model needs an exposure: pass --exposure COLUMN, or --no-exposure for 1"
        ) from None


def _predicted_columns(estimator: Any, X: Any, margin: Any, asked: argparse.Namespace) -> dict[str, Any]:
    predictions = estimator.predict(X, margin)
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
    if asked.interval:
        columns["lower"], columns["upper"] = estimator.predict_interval(X, asked.interval, margin)
    return columns | (_reasons(estimator, X, predictions, asked.reasons) if asked.reasons else {})


def _reasons(estimator: Any, X: Any, predictions: np.ndarray, count: int) -> dict[str, pa.Array]:
    """Return each row's largest SHAP values, and their columns. A column that has no effect is no reason."""
    if estimator.model_.link == "softmax":
        values = estimator.shap_values(X)[
            np.arange(len(predictions)), :-1, estimator.classes_.searchsorted(predictions)
        ]
    else:
        values = estimator.shap_values(X, outputs=0)[:, :-1]
    names, columns = pa.array(user_names(estimator.model_.schema.column_names)), {}
    for place, positions in enumerate(np.argsort(-np.abs(values), kind="stable").T[:count], 1):
        own = values[np.arange(len(values)), positions]
        columns[f"reason_{place}"] = names.take(pa.array(positions, mask=own == 0))
        columns[f"shap_{place}"] = pa.array(own, mask=own == 0)
    return columns
