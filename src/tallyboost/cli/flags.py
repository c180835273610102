"""The estimators' parameters as flags, made from their declarations."""

import argparse
import re
from collections.abc import Collection
from dataclasses import Field, fields
from functools import partial
from typing import Any

from tallyboost import foreign, params
from tallyboost.data.files.options import flag
from tallyboost.estimators.classifier import TallyClassifier
from tallyboost.estimators.regressor import TallyRegressor

TASKS: dict[str, type[params.Parameters]] = {
    "regression": params.RegressorParameters,
    "classification": params.ClassifierParameters,
}
ESTIMATORS: dict[str, Any] = {"regression": TallyRegressor, "classification": TallyClassifier}
DEFAULTS: dict[str, Any] = {"verbose": True}
"""Where the command line differs from the library."""
_TEXT_FORMS = {
    "eval_metric": "metrics' names, as in auc,logloss",
    "categorical_features": "column names, as in zip,shop",
    "monotone_constraints": "column names with 1, -1 or 0, as in age=1,debt=-1",
    "interaction_constraints": 'groups of column names, as in "a,b;c,d"',
    "class_weight": "'balanced'",
}
"""Where a rule's own words are of Python's lists and dicts."""
_OTHER_FLAGS = {"eval_set": "--valid", "callbacks": "--checkpoint"}


def add(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    groups: dict[str, Any] = {}
    for name, declarations in _declarations().items():
        if only is not None and name not in only:
            continue
        group = declarations[0].metadata["group"]
        if group not in groups:
            groups[group] = parser.add_argument_group(group)
        options: dict[str, Any] = {"default": argparse.SUPPRESS}
        if declarations[0].metadata["rule"].parse is bool:
            options |= {"action": "store_true", "help": declarations[0].metadata["doc"]}
        else:
            text = " ".join(map(_help, declarations)).replace("%", "%%")
            options |= {"type": partial(_parse, declarations), "metavar": "VALUE", "help": text}
        groups[group].add_argument(flag(name), **options)


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the parameters that the user set."""
    return {name: getattr(arguments, name) for name in _declarations() if name in arguments}


def task_of_loss(values: dict[str, Any]) -> str | None:
    """Return "regression" if the loss is for nothing else."""
    rule = TASKS["classification"].__dataclass_fields__["loss"].metadata["rule"]
    return "regression" if "loss" in values and not rule.accepts(values["loss"]) else None


def check(values: dict[str, Any], task: str) -> None:
    declared = TASKS[task].__dataclass_fields__
    for name, value in values.items():
        if name not in declared:
            raise ValueError(f"{flag(name)} does not apply to {task}: leave it out, or set --task")
        if not declared[name].metadata["rule"].accepts(value):
            expected = _expected(declared[name])
            raise ValueError(f"{flag(name)} {value} does not apply to {task}: it must be {expected}")


def advice(word: str) -> str | None:
    """For an unknown flag that is another library's name, or ours as Python spells it, say what to write."""
    given = word.partition("=")[0]
    name = given.lstrip("-").replace("-", "_")
    if name in _declarations():
        return None if given == flag(name) else f"write {given} as {flag(name)}"
    if (text := foreign.advice(name)) is None:
        return None
    ours = {own: flag(own) for own in _declarations()} | _OTHER_FLAGS
    text = re.sub(r"(?<=: use )\w+", lambda own: ours.get(own[0], f"Python, for {own[0]}"), text)
    text = re.sub(r"(\w+)='?([\w.]+)'?", lambda setting: f"{flag(setting[1])} {setting[2].lower()}", text)
    return given + text.removeprefix(name)


def _declarations() -> dict[str, list[Field[Any]]]:
    """Return each parameter that text can express, as each task declares it."""
    found: dict[str, list[Field[Any]]] = {}
    for field in dict.fromkeys(field for declared in TASKS.values() for field in fields(declared)):
        if field.metadata["rule"].parse:
            found.setdefault(field.name, []).append(field)
    return found


def _help(field: Field[Any]) -> str:
    default = DEFAULTS.get(field.name, field.default)
    return f"{field.metadata['doc']} ({_expected(field)}; default: {default})"


def _expected(field: Field[Any]) -> str:
    """Of the alternatives that a rule adds to its first, such as functions, text can express only None."""
    rule = field.metadata["rule"]
    form = _TEXT_FORMS.get(field.name, rule.expected.partition(", or ")[0])
    return f"{form}, or none" if rule.accepts(None) else form


def _parse(declarations: list[Field[Any]], text: str) -> Any:
    words = {"none": None, "true": True, "false": False}
    for rule in (declaration.metadata["rule"] for declaration in declarations):
        if text.lower() in words and rule.accepts(words[text.lower()]):
            return words[text.lower()]
        try:
            if rule.parse and rule.accepts(value := rule.parse(text)):
                return value
        except ValueError:
            continue
    choices = (choice for declaration in declarations for choice in _expected(declaration).split(" or "))
    expected = " or ".join(dict.fromkeys(choices))
    raise argparse.ArgumentTypeError(f"{text!r} is not valid: it must be {expected}")
