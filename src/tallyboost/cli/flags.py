"""Flags for the estimators' parameters and the file reader's options, generated from their declarations."""

import argparse
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import Field, fields
from functools import cache, partial
from typing import Any

from tallyboost.data.files.options import Options, flag
from tallyboost.estimators.classifier import TallyClassifier
from tallyboost.estimators.distribution import TallyDistributionRegressor
from tallyboost.estimators.gam import TallyGAMClassifier, TallyGAMRegressor
from tallyboost.estimators.ranker import TallyRanker
from tallyboost.estimators.regressor import TallyRegressor
from tallyboost.estimators.survival import TallySurvival
from tallyboost.params import aliases
from tallyboost.params.objectives import estimators_for, metric_for

ESTIMATORS: dict[str, Any] = {
    "regression": TallyRegressor,
    "classification": TallyClassifier,
    "ranking": TallyRanker,
    "survival": TallySurvival,
}
_GAMS = {"regression": TallyGAMRegressor, "classification": TallyGAMClassifier}
DEFAULTS: dict[str, Any] = {"verbose": True}
"""The defaults that differ from the library's."""
_TEXT_FORMS = {
    "eval_metric": "metrics' names, as in auc,logloss",
    "categorical_features": "column names, as in zip,shop",
    "text_features": "column names, as in title,review",
    "monotone_constraints": "column names with 1, -1 or 0, as in age=1,debt=-1",
    "interaction_constraints": 'groups of column names, as in "a,b;c,d"',
    "class_weight": "'balanced'",
    "interactions": "a number of pairs to find, with --gam",
}
"""The syntax of the flags whose Python values are lists or dicts."""
_OTHER_FLAGS = {
    "eval_set": "--valid",
    "callbacks": "--checkpoint",
    "qid": "--qid",
    "sample_weight": "--weight",
    "base_margin": "--exposure",
}


def add_parameters(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    group_named = cache(parser.add_argument_group)
    for name, declarations in _declarations().items():
        if only is not None and name not in only:
            continue
        metadata = declarations[0].metadata
        add = partial(group_named(metadata["group"]).add_argument, flag(name), default=argparse.SUPPRESS)
        if metadata["rule"].parse is bool:
            add(action="store_true", help=metadata["doc"])
        else:
            text = " ".join(map(_help, declarations)).replace("%", "%%")
            add(type=partial(_parse, declarations), metavar="VALUE", help=text)


def parameters(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the parameters that the user set."""
    return {name: getattr(arguments, name) for name in _declarations() if name in arguments}


def add_file_options(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group("reading files", "Most are needed only for an ambiguous CSV file.")
    for name, option in Options.declared().items():
        if name in without:
            continue
        doc, rule, metavar, off = option.metadata.values()
        if rule.parse:
            action = "extend" if option.default == () else "store"
            group.add_argument(flag(name), help=doc, action=action, type=rule.parse, metavar=metavar)
            continue
        either = group.add_mutually_exclusive_group()
        either.add_argument(flag(name), action="store_const", const=True, help=doc)
        for other, doc in off.items():
            either.add_argument(flag(other), dest=name, action="store_const", const=False, help=doc)


def file_options(arguments: argparse.Namespace) -> Options:
    return Options.of({name: getattr(arguments, name, None) for name in Options.declared()}, as_flags=True)


def task_of_loss(values: dict[str, Any]) -> str | None:
    """Return the task that the given loss is for, if it is for only one."""
    if "distribution" in values:
        return "regression"
    rules = {task: kind.__dataclass_fields__["loss"].metadata["rule"] for task, kind in ESTIMATORS.items()}
    tasks = [task for task, rule in rules.items() if rule.accepts(values.get("loss"))]
    return tasks[0] if len(tasks) == 1 else None


def estimator_class(values: dict[str, Any], task: str, is_gam: bool = False) -> Any:
    """Return the estimator that the flags ask for, and check that they all apply to it."""
    kind = ESTIMATORS[task]
    if is_gam:
        if task not in _GAMS:
            raise ValueError(f"--gam is for regression and classification, not for {task}")
        kind, task = _GAMS[task], f"a GAM for {task}"
    elif "interactions" in values:
        raise ValueError("--interactions applies only with --gam")
    elif task == "regression" and "distribution" in values:
        kind, task = TallyDistributionRegressor, "a distribution"
    declared = kind.__dataclass_fields__
    for name, value in values.items():
        if name not in declared:
            raise ValueError(f"{flag(name)} does not apply to {task}: leave it out, or set --task")
        if not declared[name].metadata["rule"].accepts(value):
            expected = _expected(declared[name])
            raise ValueError(f"{flag(name)} {value} does not apply to {task}: it must be {expected}")
    return kind


def advice(word: str) -> str | None:
    """Suggest the right flag for another library's parameter, or for one spelled as in Python."""
    given = word.partition("=")[0]
    name = given.lstrip("-").replace("-", "_")
    if name in _declarations():
        return None if given == flag(name) else f"write {given} as {flag(name)}"
    if (text := aliases.advice(name)) is None:
        return None
    ours = {own: flag(own) for own in _declarations()} | _OTHER_FLAGS
    text = re.sub(r"(?<=: use )\w+", lambda own: ours.get(own[0], f"Python, for {own[0]}"), text)
    text = re.sub(r"(\w+)='?([\w.]+)'?", lambda setting: f"{flag(setting[1])} {setting[2].lower()}", text)
    return given + text.removeprefix(name)


def _declarations() -> dict[str, list[Field[Any]]]:
    """Return the tasks' declarations of every parameter that can be given as text."""
    found: dict[str, list[Field[Any]]] = {}
    for field in dict.fromkeys(field for declared in ESTIMATORS.values() for field in fields(declared)):
        if field.metadata["rule"].parse:
            found.setdefault(field.name, []).append(field)
    for variant, name in ((TallyDistributionRegressor, "distribution"), (TallyGAMRegressor, "interactions")):
        found[name] = [variant.__dataclass_fields__[name]]
    return found


def _help(field: Field[Any]) -> str:
    default = "none" if field.name == "distribution" else DEFAULTS.get(field.name, field.default)
    return f"{field.metadata['doc']} ({_expected(field)}; default: {default})"


def _expected(field: Field[Any]) -> str:
    """Describe a flag's valid values, without those that only Python can express, such as functions."""
    rule = field.metadata["rule"]
    form = _TEXT_FORMS.get(field.name, rule.expected.partition(", or ")[0])
    words = {"none": None, "auto": "auto", "false": False}
    others = (word for word, value in words.items() if rule.accepts(value) and word not in form.lower())
    return ", or ".join([form, *others])


def _parse(declarations: list[Field[Any]], text: str) -> Any:
    words = {"none": None, "true": True, "false": False, "auto": "auto"}
    for name in map(str.strip, text.split(",")) if declarations[0].name == "eval_metric" else ():
        if metric_for(name) != name:
            raise argparse.ArgumentTypeError(f"{name!r} is another library's name: use {metric_for(name)}")
    for rule in (declaration.metadata["rule"] for declaration in declarations):
        if text.lower() in words and rule.accepts(words[text.lower()]):
            return words[text.lower()]
        with suppress(ValueError):
            if rule.accepts(value := rule.parse(text)):
                return value
    if declarations[0].name == "loss" and (ours := dict.fromkeys(estimators_for(text).values())):
        raise argparse.ArgumentTypeError(f"{text!r} is another library's name: use {' or '.join(ours)}")
    choices = (choice for declaration in declarations for choice in _expected(declaration).split(" or "))
    expected = " or ".join(dict.fromkeys(choices))
    raise argparse.ArgumentTypeError(f"{text!r} is not valid: it must be {expected}")
