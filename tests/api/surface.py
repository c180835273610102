"""The public API and the command line, as promises that can be compared.

`python -m tests.api.surface` records additions in `snapshot.txt`. It refuses to record a broken promise.
"""

import argparse
import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from inspect import Parameter
from pathlib import Path
from typing import Any

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
REQUIRED = "required"  # no promise but a demand, so it may go and may not come
PROTOCOLS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__")

Surface = dict[str, list[str]]  # each name, argument and flag, to what callers may rely on
Items = Iterator[tuple[str, list[str]]]


def current() -> Surface:
    import tallyboost
    from tallyboost.cli import arguments
    from tallyboost.data.files.options import Options

    reading = [(f"tb.Dataset.from_files({name})", ["keyword"]) for name in Options.declared()]
    return dict([*of_module("tb", tallyboost), *reading, *of_parser("tallyboost", arguments._build_parser())])


def recorded() -> Surface:
    lines = (line.partition(": ") for line in SNAPSHOT.read_text(encoding="utf-8").splitlines())
    return {name: promises.split("; ") for name, _, promises in lines}


def breaks(old: Surface, new: Surface) -> list[str]:
    """What would stop a program that was written for `old`."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name, promises in new.items():
        lost = [promise for promise in old.get(name, ()) if promise not in (*promises, REQUIRED)]
        found += [f"{name} no longer has: {promise}" for promise in lost]
        owner = name.partition("(")[0] if "(" in name else re.sub(r"[. ][^. ]+$", "", name)
        if REQUIRED in promises and REQUIRED not in old.get(name, ()) and owner in old:
            found.append(f"{name} is now required")
    return found


def of_module(name: str, module: Any, outer: dict[str, Any] | None = None) -> Items:
    own = {member: getattr(module, member) for member in module.__all__}
    exported = (outer or {}) | own
    for member, value in sorted(own.items()):
        path = f"{name}.{member}"
        if inspect.ismodule(value):
            yield path, ["module"]
            yield from of_module(path, value, exported)
        elif inspect.isclass(value):
            bases = [base.__name__ for base in value.__mro__[1:-1] if _is_relied_on(base, exported)]
            yield path, ["class", *(f"a {base}" for base in bases)]
            yield from _arguments(path, value.__init__, is_bound=True)
            yield from _members(path, value, exported)
        else:
            yield from _of_value(path, value, exported, is_bound=False)


def of_parser(name: str, parser: argparse.ArgumentParser) -> Items:
    yield name, ["command"]
    positional = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, own in action.choices.items():
                yield from of_parser(f"{name} {command}", own)
            continue
        promises = {0: ["a switch"], None: ["one value"]}.get(action.nargs, ["one value", "several values"])
        promises += [f"takes {choice}" for choice in action.choices or ()]
        promises += ["repeats"] * isinstance(action, argparse._AppendAction) + [REQUIRED] * action.required
        if action.nargs != 0 and action.default not in (None, argparse.SUPPRESS):
            promises.append(f"default {action.default!r}")
        for flag in action.option_strings or [f"ARGUMENT_{positional.index(action) + 1}"]:
            yield f"{name} {flag}", promises


def _is_relied_on(base: type, exported: dict[str, Any]) -> bool:
    """scikit-learn's bases stand for the methods that they bring, which vary with its version."""
    return base in exported.values() or base.__name__ in (
        "BaseEstimator",
        "ClassifierMixin",
        "RegressorMixin",
    )


def _is_ours(value: Any) -> bool:
    return inspect.isclass(value) and value.__module__.partition(".")[0] == "tallyboost"


def _members(name: str, kind: type, exported: dict[str, Any]) -> Items:
    own = list(filter(_is_ours, kind.__mro__))
    taken = inspect.signature(kind.__init__).parameters if hasattr(kind, "get_params") else ()
    for member in sorted({member for base in own for member in (*vars(base), *_attributes(base))}):
        if (
            not (member in PROTOCOLS or re.fullmatch(r"(?!set_\w+_request)[a-z]\w*", member))
            or member in taken
        ):
            continue
        is_bound = inspect.isfunction(inspect.getattr_static(kind, member, None))
        items = _of_value(f"{name}.{member}", getattr(kind, member, None), exported, is_bound)
        path, promises = next(items)
        is_abstract = member in getattr(kind, "__abstractmethods__", ())
        yield path, promises + [REQUIRED] * is_abstract
        yield from items


@functools.cache
def _attributes(kind: type) -> set[str]:
    """Those that the class declares, or that its methods set."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    found = set()
    for statement in tree.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.AnnAssign) and not isinstance(statement, ast.FunctionDef):
                found.add(ast.unparse(node.target))
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                found.add(ast.unparse(node).removeprefix("self."))
    return found


def _of_value(name: str, value: Any, exported: dict[str, Any], is_bound: bool) -> Items:
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        yield name, ["attribute"]
        return
    yield name, ["callable"]
    yield from _arguments(name, value, is_bound)
    result = inspect.signature(value).return_annotation
    classes = filter(inspect.isclass, exported.values())
    if _is_ours(result) and not any(issubclass(each, result) for each in classes):
        yield f"{name}->", ["result"]
        yield from _members(f"{name}->", result, exported | {"": result})


def _arguments(name: str, function: Any, is_bound: bool) -> Items:
    parameters = list(inspect.signature(function).parameters.values())[is_bound:]
    if function is object.__init__ or any(each.name.startswith("_") for each in parameters):
        return  # it takes none, or only the library can call it
    for position, each in enumerate(parameters, 1):
        if each.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind is Parameter.VAR_POSITIONAL else '**'})", ["any"]
            continue
        promises = [f"position {position}"] * (each.kind is not Parameter.KEYWORD_ONLY)
        promises += ["keyword"] * (each.kind is not Parameter.POSITIONAL_ONLY)
        default = re.sub(r" at 0x\w+", "", repr(each.default))
        yield (
            f"{name}({each.name})",
            [*promises, REQUIRED if each.default is each.empty else f"default {default}"],
        )


if __name__ == "__main__":
    surface = current()
    if problems := breaks(recorded(), surface):
        raise SystemExit("\n".join(["Nothing was recorded, as this would break users' programs:", *problems]))
    SNAPSHOT.write_text("".join(f"{name}: {'; '.join(each)}\n" for name, each in surface.items()), "utf-8")
