"""`tallyboost train` fits a model on files, and `profile` also reports where the time went."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone

from tallyboost.backends import open_backend
from tallyboost.callbacks import Callback, Checkpoint
from tallyboost.callbacks.profiling.profiler import Profiler, recording_for
from tallyboost.cli import errors, flags
from tallyboost.cli.arguments import check_outputs
from tallyboost.cli.exposure import check_exposure, exposure_margin
from tallyboost.data.binning.batches import Batches
from tallyboost.data.examples import Examples
from tallyboost.data.file_examples import (
    find_targets,
    guess_target_kind,
    read_examples,
    read_file_groups,
    read_libsvm,
    read_log_exposure,
    refuse_columns,
    refuse_first,
)
from tallyboost.data.files import paths
from tallyboost.data.files.column import FileColumn
from tallyboost.data.files.libsvm import LibsvmTable, is_libsvm
from tallyboost.data.files.options import flag, listed
from tallyboost.data.files.table import FileTable
from tallyboost.data.inputs.columns import take
from tallyboost.data.inputs.sparse_rows import SparseRows
from tallyboost.data.inputs.table import Table
from tallyboost.estimators.base import TallyEstimator
from tallyboost.losses.regression import REGRESSION_LOSSES
from tallyboost.model.schema import Kind
from tallyboost.params import is_auto, lists_columns, resolved
from tallyboost.utils import limits, phases

_SHARE, _FEWEST_ROWS, _MAX_ROWS = 0.2, 50_000, 200_000
"""The size of the second fit's sample, chosen so that it adds little to a long first fit."""
_FEW_CLASSES = 20
_ROLES = ("qid", "weight", "exposure", "groups")
"""Each of these flags names a column that is neither a feature nor a target."""
_NAMING_COLUMNS = (
    "target",
    "event",
    *_ROLES,
    "categorical_features",
    "text_features",
    "monotone_constraints",
    "interaction_constraints",
)

Targets: TypeAlias = Sequence[FileColumn | LibsvmTable]
"""These can show the cell that a row's target came from."""


class _Layout:
    """The column types inferred from the training file, which the validation file must share."""

    def __init__(
        self, files: list[Path], arguments: argparse.Namespace, task: str | None, values: dict[str, Any]
    ) -> None:
        if not arguments.target:
            raise ValueError(f"{files[0]} is no LibSVM file, so --target must name the column to predict")
        if task == "ranking" and not arguments.qid:
            raise ValueError("ranking needs each row's query: name that column in --qid")
        self._reading = values.get("n_jobs"), flags.file_options(arguments)
        self._table = table = FileTable(files, *self._reading, arguments.target)
        self._categorical = categorical = values.get("categorical_features") or ()
        self._task, self._has_events, self._limit = task, bool(arguments.event), values.get("memory_limit")
        self._roles = {role: table.find(name).name for role in _ROLES if (name := getattr(arguments, role))}
        found = find_targets(table, [*arguments.target, *filter(None, [arguments.event])])
        if task == "survival" and (len(found) != 2 or len(arguments.target) + self._has_events != 2):
            raise ValueError(
                "survival needs two columns: --target TIME --event COLUMN, or --targets LOWER,UPPER"
            )
        self.targets = [cells.name for cells in found]
        if both := [name for name in self.targets if name in categorical]:
            raise ValueError(
                f"--categorical-features lists the target {both[0]!r}: use --task classification"
            )
        for role, name in self._roles.items():
            if name in self.targets:
                raise ValueError(f"--{role} names the target {name!r}: it needs a column of its own")
        prose = values["text_features"] if lists_columns(values.get("text_features")) else ()
        self.features = table.guess_kinds([*self.targets, *self._roles.values()], [*categorical, *prose])
        self.target_kind = _target_kind(found, task)

    def read(self, files: list[Path], reference: Examples | None = None) -> tuple[Examples, Targets]:
        """Read the rows of `files`. For a validation set, `reference` is the training set."""
        table, categorical = self._table, None if reference else self._categorical
        if reference:
            table = FileTable(files, *self._reading, self.targets, reference.conventions)
        found, features = find_targets(table, self.targets), table.features_of(self.features)
        inputs = (found, self.target_kind, categorical, self._limit, reference)
        roles = {
            role: table.find(name) for role, name in self._roles.items() if role != "groups" or not reference
        }
        examples = read_examples(table, features, *inputs, roles.get("weight"), roles.get("qid"))
        if cells := roles.get("groups"):
            examples = examples.with_info(groups=read_file_groups(table, cells))
        if (cells := roles.get("exposure")) and examples.conventions:
            examples = replace(examples, conventions=replace(examples.conventions, exposure=cells.name))
            examples = examples.with_info(margin=read_log_exposure(table, cells))
        errors.print_notes(table.context)
        if self._task == "survival":
            examples = examples.with_info(y=_bounds(found, examples.target, self._has_events))
        return examples, found

    def print_columns(self) -> None:
        kinds = self.features | dict.fromkeys(self._categorical, "category")
        for kind in dict.fromkeys(kinds.values()):
            names = [name for name in kinds if kinds[name] == kind]
            print(f"{kind} columns ({len(names):,}): {listed(names)}", flush=True)


class _LibsvmLayout:
    """The same for LibSVM files, whose columns are all numbers."""

    def __init__(
        self, files: list[Path], arguments: argparse.Namespace, task: str | None, values: dict[str, Any]
    ) -> None:
        self._options, self._limit = flags.file_options(arguments), values.get("memory_limit")
        given = vars(arguments)
        refuse_columns(files[0], self._options, [flag(name) for name in _NAMING_COLUMNS if given.get(name)])
        if task == "survival":
            raise ValueError(
                f"survival needs two columns, but {files[0]} is a LibSVM file, which has one label"
            )
        self.targets, self._table = ["label"], LibsvmTable(files, self._options)
        self._needs_queries = task == "ranking" or (task is None and self._table.has_queries)

    def read(self, files: list[Path], reference: Examples | None = None) -> tuple[Examples, Targets]:
        table = self._table
        if reference:
            table = LibsvmTable(files, self._options, table.n_columns, reference.conventions)
        if self._needs_queries and not table.has_queries:
            raise ValueError(f"ranking needs each row's query, but {table.path} has no qid")
        errors.print_notes(table.context)
        return read_libsvm(table, None, self._limit, reference), [table]

    def print_columns(self) -> None:
        first, count = self._table.first_index, self._table.n_columns
        print(f"number columns ({count:,}): the indices {first} to {first + count - 1}", flush=True)


def _bounds(targets: Sequence[FileColumn], y: np.ndarray, has_events: bool) -> np.ndarray:
    """Return the bounds of each time, given times and events, or else bounds of which some are empty."""
    refuse_first(targets, y < 0, "a number of at least 0")
    if not has_events:
        refuse_first(targets[:1], np.isnan(y).all(axis=1), "a bound, as the upper one is empty too")
        refuse_first(targets[1:], y[:, 1] < y[:, 0], "at least the lower bound, or else is for --event")
        return np.where(np.isnan(y), [0, np.inf], y)
    times, events = y.T
    refuse_first(targets[:1], np.isnan(times), "a time in every row")
    refuse_first(targets[1:], (events != 0) & (events != 1), "1 for an event or 0 for a censored row")
    return np.column_stack([times, np.where(events, times, np.inf)])


def run_train(arguments: argparse.Namespace) -> None:
    estimator, train = _fit(arguments)
    _finish(estimator, arguments.output)
    if not (estimator.evals_result_ or arguments.no_score):
        _score_second_fit(estimator, train)


def run_profile(arguments: argparse.Namespace) -> None:
    if "validation_fraction" in arguments and not _holds_rows_out(vars(arguments)):
        raise ValueError("in profile, --validation-fraction applies only with --early-stopping-rounds")
    profiler = Profiler()
    try:
        with recording_for([profiler]), phases.step("ingest", "files"):
            estimator, _ = _fit(arguments, profiler)
        _finish(estimator, arguments.output)
    finally:
        _show_profile(profiler, arguments)  # also after Ctrl-C, to sample a long fit


def _holds_rows_out(values: dict[str, Any]) -> bool:
    return bool(values.get("early_stopping_rounds", values["gam"])) or is_auto(
        values.get("n_estimators", "auto")
    )


def _show_profile(profiler: Profiler, arguments: argparse.Namespace) -> None:
    if not profiler.has_fit:
        return
    if arguments.json:
        profiler.save(arguments.json)
    if arguments.trace:
        profiler.save_trace(arguments.trace)
    print(f"\n{profiler}")


def _finish(estimator: TallyEstimator, output: Path | None) -> None:
    if output:
        estimator.save(output)
    if prose := [estimator.model_.schema.column_names[p] for p in estimator.model_.schema.vocabularies]:
        print(f"learned from the words of: {listed(prose)}")
    _print_scores(estimator, estimator.best_iteration_)
    if output:
        print(f"saved {estimator.model_.n_trees:,} trees, trained on {estimator.device_}, to {output}")


def _fit(arguments: argparse.Namespace, *watchers: Callback) -> tuple[TallyEstimator, Examples]:
    """Read the files and train. Return the training rows too, which can be read again."""
    values = flags.DEFAULTS | flags.parameters(arguments)
    task = _given_task(arguments, values)
    files = paths.find(arguments.files)
    valid_files = paths.find(arguments.valid) if arguments.valid else []
    _check(arguments, [*files, *valid_files], values, task)
    callbacks = [*watchers, *_checkpoints(arguments.checkpoint, arguments.checkpoint_every)]
    kind = _LibsvmLayout if is_libsvm(files, flags.file_options(arguments), not arguments.target) else _Layout
    layout = kind(files, arguments, task, values)
    examples, targets = layout.read(files)
    task = task or ("ranking" if examples.info.qid is not None else _guess_task(examples.target))
    estimator = flags.estimator_class(values, task, arguments.gam)(**values, callbacks=callbacks)
    _check_domain(targets, examples.target, task, values.get("loss"))
    sets = [examples]
    if valid_files:
        examples, targets = layout.read(valid_files, sets[0])
        _check_domain(targets, examples.target, task, values.get("loss"))
        sets.append(examples)
    has_classes = task == "classification" and len(layout.targets) == 1
    if has_classes and any(own.target.dtype.kind == "f" and (own.target % 1).any() for own in sets):
        # As text, or fractions would be taken for probabilities.
        sets = [own.with_info(y=own.target.astype(float).astype(str)) for own in sets]

    _describe(task, layout.targets, [own.target for own in sets])
    layout.print_columns()
    # These are no Datasets, so that one plan covers all memory, and cuts follow the fit's weights.
    train, *valid = (own.with_info(margin=exposure_margin(estimator, own.info.margin)) for own in sets)
    estimator.fit(train, eval_set=[(own,) for own in valid]).set_params(callbacks=None)
    return estimator, train


def _given_task(arguments: argparse.Namespace, values: dict[str, Any]) -> str | None:
    """Return the task that the flags ask for, if they do."""
    flag, implied = ("--qid", "ranking") if arguments.qid else ("--event", arguments.event and "survival")
    task = arguments.task or implied or flags.task_of_loss(values)
    if implied and task != implied:
        raise ValueError(f"{flag} is for {implied}, but --task is {task}")
    return task


def _check(
    arguments: argparse.Namespace, inputs: list[Path], values: dict[str, Any], task: str | None
) -> None:
    """Run the checks that need no file to be read."""
    check_outputs(arguments, *inputs)
    for path in inputs:
        path.stat()
    if task:
        flags.estimator_class(values, task, arguments.gam)
    if arguments.exposure:
        check_exposure(values)
    if "validation_fraction" in values and arguments.valid:
        raise ValueError("--validation-fraction applies only without --valid")
    if "validation_fraction" in values and arguments.no_score and not _holds_rows_out(vars(arguments)):
        raise ValueError("with --no-score, --validation-fraction applies only with --early-stopping-rounds")
    with open_backend(values.get("device", "auto"), 1):
        pass


def _checkpoints(path: Path | None, every: int | None) -> list[Checkpoint]:
    if path:
        return [Checkpoint(path, every) if every else Checkpoint(path)]
    if every:
        raise ValueError("--checkpoint-every applies only with --checkpoint")
    return []


def _describe(task: str, targets: Sequence[str], ys: list[np.ndarray]) -> None:
    y = ys[0]
    if task == "survival":
        print(f"task: survival of {listed(targets)}")
        print(f"events: {(y[:, 1] < np.inf).sum():,}")
    elif y.ndim > 1:
        several = "multilabel" if task == "classification" else "multi-output"
        print(f"task: {several} {task} of {listed(targets)}")
        print(f"unknown targets: {np.isnan(y).sum():,} of {y.size:,} cells")
    else:
        print(f"task: {task} of {targets[0]!r}")
        if task == "classification":
            classes = _find_classes(targets[0], y)
            print(f"classes ({len(classes):,}): {listed(classes)}")
    validation = f", and {len(ys[1]):,} more for validation" if ys[1:] else ""
    print(f"rows: {len(y):,}{validation}")


def _print_scores(estimator: TallyEstimator, iteration: int) -> None:
    """Print the last set's, which is the folds if the validation files hold the training rows."""
    for metrics in list(estimator.evals_result_.values())[-1:]:
        for metric, history in metrics.items():
            print(f"held-out {metric}: {history[iteration]:.6g}")


def _score_second_fit(estimator: TallyEstimator, train: Examples) -> None:
    """Score a clone that holds rows out, because the saved model was trained on all of them."""
    n_rows = len(train.target)
    n_sampled = min(n_rows, _MAX_ROWS, max(int(_SHARE * n_rows), _FEWEST_ROWS))
    rows = np.sort(np.random.default_rng(0).choice(n_rows, n_sampled, replace=False))
    if (qid := train.info.qid) is not None:  # whole queries, whose hashes are in random order
        rows = np.flatnonzero(qid <= np.partition(qid, n_sampled - 1)[n_sampled - 1])
    source = "the rows" if len(rows) == n_rows else f"a sample of {len(rows):,} rows"
    plain = resolved(clone(estimator))
    share = f"{100 * plain.validation_fraction:g}%"
    print(f"scoring a second fit that holds out {share} of {source} (--no-score skips it)", flush=True)
    # With this much patience, early stopping holds rows out and never stops.
    second = clone(estimator).set_params(
        n_estimators=plain.n_estimators, early_stopping_rounds=plain.n_estimators, verbose=False
    )
    try:
        second.fit(_sample(train, rows, second.categorical_features, second.memory_limit))
    except (ValueError, MemoryError) as error:
        errors.warn(f"the model is saved, but has no held-out score: {error}")
    else:
        _print_scores(second, -1)


def _sample(
    train: Examples, rows: np.ndarray, categorical: Sequence[Any] | None, limit: int | str | None
) -> Examples:
    def make_batches() -> Iterator[tuple[Any, None]]:
        assert isinstance(train.table, Batches)
        for first, table in train.table.tables():
            own = rows[slice(*rows.searchsorted([first, first + table.n_rows]))] - first
            if isinstance(matrix := table.matrix, SparseRows):
                yield from ((tile, None) for _, tile in matrix.tiles(own, matrix.n_entries + table.n_rows))
            elif len(own):
                columns = [take(table.column(position), own) for position in range(table.n_columns)]
                yield Table(len(own), table.n_columns, table.names, columns.__getitem__), None

    return replace(Examples.of_batches(make_batches, categorical, True, limit), info=train.info.take(rows))


def _target_kind(targets: Sequence[FileColumn], task: str | None) -> Kind:
    if task not in (None, "classification"):
        return "number"
    if task == "classification" and len(targets) == 1:
        return targets[0].kind_of_labels()
    return guess_target_kind(targets, "pass --task classification")


def _guess_task(y: np.ndarray) -> str:
    if y.ndim > 1:
        return "classification" if ((y == 0) | (y == 1) | np.isnan(y)).all() else "regression"
    if y.dtype.kind in "bO":
        return "classification"
    low, high = y.min(), y.max()
    return "classification" if low != high and ((y == low) | (y == high)).all() else "regression"


def _find_classes(name: str, y: np.ndarray) -> list[Any]:
    classes = set(y) if y.dtype == object else np.unique(y).tolist()
    limits.check_classes(len(classes), len(y), f"the target {name!r}")
    if len(classes) > max(len(y) / 2, _FEW_CLASSES):
        errors.warn(f"the target {name!r} has {len(classes):,} classes in {len(y):,} rows: is it an id?")
    return sorted(classes)


def _check_domain(targets: Targets, y: np.ndarray, task: str, loss: str | None) -> None:
    """Reject targets outside the loss's domain. Unlike the estimator's error, this one names the cell."""
    if y.ndim > 1 and task != "survival":
        refuse_first(targets, np.isinf(y), "a finite number, or nothing")
    if task == "classification":
        if y.ndim > 1:
            refuse_first(targets, (y < 0) | (y > 1), "a label from 0 to 1, as one of several to classify")
    elif task == "ranking":
        refuse_first(targets, y < 0, "a relevance of at least 0")
    elif task == "regression" and loss is not None:
        domain = REGRESSION_LOSSES[loss].domain
        outside = ~(np.isnan(y) | domain.admits(y))
        refuse_first(targets, outside, f"{domain.description} for --loss {loss}")
