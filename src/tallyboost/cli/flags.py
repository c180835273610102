"""The estimators' parameters as flags, made from their declarations."""

import argparse
from collections.abc import Collection
from dataclasses import Field, fields
from functools import partial
from typing import Any

from tallyboost import params

TASKS: dict[str, type[params.Parameters]] = {
    "regression": params.RegressorParameters,
    "classification": params.ClassifierParameters,
}
DEFAULTS: dict[str, Any] = {"verbose": True}
"""Where the command line differs from the library."""


def add(parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
    groups: dict[str, Any] = {}
    for name, declarations in _declarations().items():
        if only is not None and name not in only:
            continue
        group = declarations[0].metadata["group"]
        if group not in groups:
            groups[group] = parser.add_argument_group(group)
        rules = [declaration.metadata["rule"] for declaration in declarations]
        options: dict[str, Any] = {"default": argparse.SUPPRESS}
        if rules[0].parse is bool:
            options |= {"action": "store_true", "help": declarations[0].metadata["doc"]}
        else:
            text = " ".join(map(_help, declarations)).replace("%", "%%")
            options |= {"type": partial(_parse, rules), "metavar": "VALUE", "help": text}
        groups[group].add_argument(_flag(name), **options)


def given(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the parameters that the user set."""
    return {name: getattr(arguments, name) for name in _declarations() if name in arguments}


def check(values: dict[str, Any], task: str) -> None:
    declared = TASKS[task].__dataclass_fields__
    for name, value in values.items():
        if name not in declared:
            raise ValueError(f"{_flag(name)} does not apply to {task}: leave it out, or set --task")
        if not (rule := declared[name].metadata["rule"]).accepts(value):
            raise ValueError(f"{_flag(name)} {value} does not apply to {task}: it must be {rule.expected}")


def _declarations() -> dict[str, list[Field[Any]]]:
    """Return each parameter that text can express, as each task declares it."""
    found: dict[str, list[Field[Any]]] = {}
    for field in dict.fromkeys(field for declared in TASKS.values() for field in fields(declared)):
        if field.metadata["rule"].parse:
            found.setdefault(field.name, []).append(field)
    return found


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _help(field: Field[Any]) -> str:
    default = DEFAULTS.get(field.name, field.default)
    return f"{field.metadata['doc']} ({field.metadata['rule'].expected}; default: {default})"


def _parse(rules: list[params.Rule], text: str) -> Any:
    words = {"none": None, "true": True, "false": False}
    for rule in rules:
        if text.lower() in words and rule.accepts(words[text.lower()]):
            return words[text.lower()]
        try:
            if rule.parse and rule.accepts(value := rule.parse(text)):
                return value
        except ValueError:
            continue
    expected = " or ".join(rule.expected for rule in rules)
    raise argparse.ArgumentTypeError(f"{text!r} is not valid: it must be {expected}")
