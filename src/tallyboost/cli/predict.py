"""`tallyboost predict`."""

import argparse

import numpy as np

from tallyboost.cli import flags, outputs, reading
from tallyboost.data.files import sources
from tallyboost.data.files.features import Features
from tallyboost.data.files.table import open_table
from tallyboost.estimators.loading import load
from tallyboost.estimators.saving import conventions_of


def run(arguments: argparse.Namespace) -> None:
    if arguments.output.suffix.lower() not in outputs.TABLE_SUFFIXES:
        raise ValueError(f"--output {arguments.output} must end in {' or '.join(outputs.TABLE_SUFFIXES)}")
    paths = sources.find(arguments.files)
    outputs.check_path(arguments.output, arguments.model, *paths)
    # The model remembers the resources of the machine that trained it, which say nothing about this one.
    estimator = load(arguments.model).set_params(device="auto", n_jobs=None, memory_limit=None)
    estimator.set_params(**flags.given(arguments))
    how = reading.given(arguments), estimator.model_.schema.names or (), conventions_of(estimator)
    with open_table(paths, estimator.n_jobs, estimator.memory_limit, *how) as table:
        features = Features.as_trained(table, estimator.model_.schema)
        batches = map(features.table, table.reader(features.wanted, estimator.model_.n_outputs)())
        n_rows = outputs.write_table(arguments.output, (_named(estimator.predict(X)) for X in batches))
    outputs.tell_of(table)
    _warn_of_unseen(features, n_rows, ", ".join(arguments.files))
    print(f"wrote {n_rows:,} predictions to {arguments.output}")


def _named(predictions: np.ndarray) -> dict[str, np.ndarray]:
    if predictions.ndim == 1:
        return {"prediction": predictions}
    return {f"prediction_{output}": column for output, column in enumerate(predictions.T.copy())}


def _warn_of_unseen(features: Features, n_rows: int, files: str) -> None:
    for position, count in sorted(features.n_unseen.items()):
        if 2 * count > n_rows:
            cells, _ = features.wanted[position]
            outputs.warn(
                f"{files}: in {count:,} of {n_rows:,} rows, column {cells.name!r} has a value that "
                f"training never saw, such as {features.first_unseen[position]!r}. "
                "Such values count as missing."
            )
