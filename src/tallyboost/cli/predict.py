"""`tallyboost predict`."""

import argparse

import numpy as np

from tallyboost.cli import flags, outputs
from tallyboost.cli.cells import Cells
from tallyboost.cli.tables import TableFile, joined, listed, open_table, read_as_levels
from tallyboost.estimators.loading import load
from tallyboost.model.schema import Column, Schema


def run(arguments: argparse.Namespace) -> None:
    if arguments.output.suffix.lower() not in outputs.TABLE_SUFFIXES:
        raise ValueError(f"--output {arguments.output} must end in {' or '.join(outputs.TABLE_SUFFIXES)}")
    outputs.check_path(arguments.output, arguments.model, arguments.file)
    # The model remembers the resources of the machine that trained it, which say nothing about this one.
    estimator = load(arguments.model).set_params(device="auto", n_jobs=None)
    estimator.set_params(**flags.given(arguments))
    with open_table(arguments.file, estimator.n_jobs) as table:
        X = _read_features(table, estimator.model_.schema)
    outputs.write_table(arguments.output, _named(estimator.predict(X)))
    print(f"wrote {len(X):,} predictions to {arguments.output}")


def _named(predictions: np.ndarray) -> dict[str, np.ndarray]:
    if predictions.ndim == 1:
        return {"prediction": predictions}
    return {f"prediction_{output}": column for output, column in enumerate(predictions.T.copy())}


def _read_features(table: TableFile, schema: Schema) -> np.ndarray:
    names = schema.names or tuple(map(str, range(len(schema.columns))))
    by_name = schema.names is not None or set(names) <= set(table.names)
    found = table.select(names) if by_name else _by_position(table, len(names))
    return joined(dict(zip(names, map(_read_as_trained, found, schema.columns), strict=True)))


def _read_as_trained(cells: Cells, column: Column) -> np.ndarray:
    return read_as_levels(cells, column.levels) if column.kind == "category" else cells.read(column.kind)


def _by_position(table: TableFile, n_columns: int) -> list[Cells]:
    if len(table.columns) != n_columns:
        raise ValueError(
            f"the model was trained without column names, so it takes exactly {n_columns} columns, "
            f"in order, but {table.path} has {len(table.columns)}: {listed(table.names)}"
        )
    # With no names to look for, a first row of data would pass for the header and get no prediction.
    if numbers := table.numbers_in_header:
        raise ValueError(
            f"the first line of {table.path} holds the number {numbers[0]}, so it looks like data: "
            "add a line above it that names the columns"
        )
    return table.columns
