"""`tallyboost train`."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallyboost.backends import open_backend
from tallyboost.cli import flags, outputs
from tallyboost.cli.cells import Cells
from tallyboost.cli.sources import UNNAMED
from tallyboost.cli.tables import TableFile, joined, listed, open_table, warn
from tallyboost.estimators.base import TallyEstimator
from tallyboost.estimators.classifier import TallyClassifier
from tallyboost.estimators.regressor import TallyRegressor
from tallyboost.model.schema import Kind

_ESTIMATORS: dict[str, Any] = {"regression": TallyRegressor, "classification": TallyClassifier}


@dataclass(frozen=True)
class _Layout:
    """How the training file is read, and so the validation file too."""

    target: str
    target_kind: Kind
    features: dict[str, Kind]

    def read(self, table: TableFile) -> tuple[np.ndarray, np.ndarray]:
        y = _read_target(table.find(self.target), self.target_kind)
        found = table.select(list(self.features))
        return joined({cells.name: cells.read(self.features[cells.name]) for cells in found}), y


def run(arguments: argparse.Namespace) -> None:
    values = flags.DEFAULTS | flags.given(arguments)
    _check(arguments, values)
    threads, categorical = values.get("n_jobs"), values.get("categorical_features") or ()
    with open_table(arguments.file, threads) as table:
        layout = _guess_layout(table, arguments.target, arguments.task, categorical)
        sets = [layout.read(table)]
    task = arguments.task or _guess_task(sets[0][1])
    flags.check(values, task)
    if arguments.valid:
        with open_table(arguments.valid, threads) as table:
            sets.append(layout.read(table))
    if task == "classification" and any(y.dtype.kind == "f" and (y % 1).any() for _, y in sets):
        sets = [(X, y.astype(float).astype(str)) for X, y in sets]  # the classifier takes no fractions

    _describe(task, layout, categorical, [y for _, y in sets])
    estimator = _ESTIMATORS[task](**values).fit(*sets[0], eval_set=sets[1:])
    estimator.save(arguments.output)
    _report_scores(estimator)
    print(f"saved {estimator.n_estimators_:,} trees, trained on {estimator.device_}, to {arguments.output}")


def _check(arguments: argparse.Namespace, values: dict[str, Any]) -> None:
    """Find what can be found wrong without reading a file."""
    outputs.check_path(arguments.output, arguments.file, arguments.valid)
    if arguments.valid:
        arguments.valid.stat()
    if arguments.task:
        flags.check(values, arguments.task)
    if "validation_fraction" in values and (arguments.valid or not values.get("early_stopping_rounds")):
        raise ValueError(
            "--validation-fraction applies only with --early-stopping-rounds and without --valid"
        )
    with open_backend(values.get("device", "auto"), 1):
        pass


def _guess_layout(
    table: TableFile, target_name: str, task: str | None, categorical: Sequence[str]
) -> _Layout:
    target = table.find(target_name)
    target_kind = _guess_target_kind(target, task)
    table.select([*table.names, *categorical])
    if target.name in categorical:
        raise ValueError(
            f"--categorical-features lists the target {target.name!r}: use --task classification"
        )
    features = {
        cells.name: cells.kind_of_labels()
        if cells.name in categorical
        else cells.guess_kind("list the column in --categorical-features")
        for cells in table.columns
        if cells is not target
    }
    # A separator at the end of each line makes a column that later files should not have to hold.
    features = {n: kind for n, kind in features.items() if kind != "empty" or not n.startswith(UNNAMED)}
    if not features:
        raise ValueError(f"{table.path} has no column besides the target {target.name!r}")
    if target.name in table.numbers_in_header or (
        target_kind == "category" and target.name in target.read("category")
    ):
        warn(f"the first line of {table.path} looks like data, but is taken as the columns' names")
    return _Layout(target.name, target_kind, features)


def _guess_target_kind(target: Cells, task: str | None) -> Kind:
    if task == "regression":
        return "number"
    if task == "classification":
        return target.kind_of_labels()
    kind = target.guess_kind("pass --task classification")
    if kind == "time":
        raise target.refusal(0, "numbers or labels. To take dates as labels, pass --task classification")
    return kind


def _read_target(target: Cells, kind: Kind) -> np.ndarray:
    y = target.read(kind)
    unusable = np.equal(y, np.array(None)) if y.dtype == object else ~np.isfinite(y)
    if unusable.any():
        needed = f"a target in every row: fill in or remove such rows ({unusable.sum():,} in all)"
        raise target.refusal(int(unusable.argmax()), needed)
    return y


def _guess_task(y: np.ndarray) -> str:
    return "classification" if y.dtype.kind in "bO" or len(np.unique(y)) == 2 else "regression"


def _describe(task: str, layout: _Layout, categorical: Sequence[str], targets: list[np.ndarray]) -> None:
    print(f"task: {task} of {layout.target!r}")
    if task == "classification":
        classes = sorted(set(targets[0].tolist()))
        print(f"classes ({len(classes):,}): {listed(classes)}")
    validation = f", and {len(targets[1]):,} more for validation" if targets[1:] else ""
    print(f"rows: {len(targets[0]):,}{validation}")
    kinds = layout.features | dict.fromkeys(categorical, "category")
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        print(f"{kind} columns ({len(names):,}): {listed(names)}", flush=True)


def _report_scores(estimator: TallyEstimator) -> None:
    for metrics in estimator.evals_result_.values():
        for metric, history in metrics.items():
            print(f"held-out {metric}: {history[estimator.best_iteration_]:.6g}")
