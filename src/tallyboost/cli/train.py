"""`tallyboost train`."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tallyboost.backends import open_backend
from tallyboost.cli import flags, outputs, targets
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

    targets: list[str]
    target_kind: Kind
    features: dict[str, Kind]

    def target_cells(self, table: TableFile) -> list[Cells]:
        return [table.find(name) for name in self.targets]

    def read(self, table: TableFile) -> tuple[np.ndarray, np.ndarray]:
        y = targets.read(self.target_cells(table), self.target_kind)
        found = table.select(list(self.features))
        return joined({cells.name: cells.read(self.features[cells.name]) for cells in found}), y


def run(arguments: argparse.Namespace) -> None:
    values = flags.DEFAULTS | flags.given(arguments)
    task = arguments.task or flags.task_of_loss(values)
    _check(arguments, values, task)
    threads, categorical = values.get("n_jobs"), values.get("categorical_features") or ()
    with open_table(arguments.file, threads) as table:
        layout = _guess_layout(table, arguments.target, task, categorical)
        sets = [layout.read(table)]
        task = task or targets.guess_task(sets[0][1])
        flags.check(values, task)
        targets.check_domain(layout.target_cells(table), sets[0][1], task, values.get("loss"))
    if arguments.valid:
        with open_table(arguments.valid, threads) as table:
            sets.append(layout.read(table))
            targets.check_domain(layout.target_cells(table), sets[1][1], task, values.get("loss"))
    has_classes = task == "classification" and len(layout.targets) == 1
    if has_classes and any(y.dtype.kind == "f" and (y % 1).any() for _, y in sets):
        sets = [(X, y.astype(float).astype(str)) for X, y in sets]  # else fractions are probabilities

    _describe(task, layout, categorical, [y for _, y in sets])
    estimator = _ESTIMATORS[task](**values).fit(*sets[0], eval_set=sets[1:])
    estimator.save(arguments.output)
    _report_scores(estimator)
    print(f"saved {estimator.model_.n_trees:,} trees, trained on {estimator.device_}, to {arguments.output}")


def _check(arguments: argparse.Namespace, values: dict[str, Any], task: str | None) -> None:
    """Find what can be found wrong without reading a file."""
    outputs.check_path(arguments.output, arguments.file, arguments.valid)
    if arguments.valid:
        arguments.valid.stat()
    if task:
        flags.check(values, task)
    if "validation_fraction" in values and (arguments.valid or not values.get("early_stopping_rounds")):
        raise ValueError(
            "--validation-fraction applies only with --early-stopping-rounds and without --valid"
        )
    with open_backend(values.get("device", "auto"), 1):
        pass


def _guess_layout(
    table: TableFile, target_names: Sequence[str], task: str | None, categorical: Sequence[str]
) -> _Layout:
    found = {cells.name: cells for cells in map(table.find, target_names)}
    target_kind = targets.guess_kind(list(found.values()), task)
    table.select([*table.names, *categorical])
    if both := [name for name in found if name in categorical]:
        raise ValueError(f"--categorical-features lists the target {both[0]!r}: use --task classification")
    features = {
        cells.name: cells.kind_of_labels()
        if cells.name in categorical
        else cells.guess_kind("list the column in --categorical-features")
        for cells in table.columns
        if cells.name not in found
    }
    # A separator at the end of each line makes a column that later files should not have to hold.
    features = {n: kind for n, kind in features.items() if kind != "empty" or not n.startswith(UNNAMED)}
    if not features:
        raise ValueError(f"{table.path} has no column besides the target {listed(list(found))}")
    if any(
        name in table.numbers_in_header or (target_kind == "category" and name in cells.read("category"))
        for name, cells in found.items()
    ):
        warn(f"the first line of {table.path} looks like data, but is taken as the columns' names")
    return _Layout(list(found), target_kind, features)


def _describe(task: str, layout: _Layout, categorical: Sequence[str], ys: list[np.ndarray]) -> None:
    y = ys[0]
    if y.ndim > 1:
        several = "multilabel" if task == "classification" else "multi-output"
        print(f"task: {several} {task} of {listed(layout.targets)}")
        print(f"unknown targets: {np.isnan(y).sum():,} of {y.size:,} cells")
    else:
        print(f"task: {task} of {layout.targets[0]!r}")
        if task == "classification":
            classes = sorted(set(y.tolist()))
            print(f"classes ({len(classes):,}): {listed(classes)}")
    validation = f", and {len(ys[1]):,} more for validation" if ys[1:] else ""
    print(f"rows: {len(y):,}{validation}")
    kinds = layout.features | dict.fromkeys(categorical, "category")
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in kinds if kinds[name] == kind]
        print(f"{kind} columns ({len(names):,}): {listed(names)}", flush=True)


def _report_scores(estimator: TallyEstimator) -> None:
    for metrics in estimator.evals_result_.values():
        for metric, history in metrics.items():
            print(f"held-out {metric}: {history[estimator.best_iteration_]:.6g}")
