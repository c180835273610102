"""Every call that the stand-in accepts is one that the real CuPy accepts too."""

import inspect
import operator
import re
from collections.abc import Iterator
from inspect import Parameter

import pytest

from tests.emulator import standin
from tests.emulator.real import real_cupy

# What Python itself puts in a class.
UNCOMPARED = {"__annotations__", "__dict__", "__firstlineno__", "__static_attributes__", "__weakref__"}


def public_names() -> Iterator[str]:
    for module_name, module in standin.MODULES.items():
        for name in module.__all__:
            path = f"{module_name}.{name}".removeprefix("cupy.")
            yield path
            value = getattr(module, name)
            if inspect.isclass(value) and not value.__module__.startswith("numpy"):
                members = [member for member in vars(value) if not re.match("_[a-z]", member)]
                yield from (f"{path}.{member}" for member in members if member not in UNCOMPARED)


def parameter_names(function: object, name: str) -> tuple[list[str], list[str]] | None:
    """Returns the positional and the keyword-only names. Cython keeps them only in the docstring."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        parameters = None
    if parameters is None or (function.__doc__ or "").lstrip().startswith("__init__("):
        header = re.match(rf"\s*[\w.]*\b(?:{name}|__init__)\((.*)\)", function.__doc__ or "")
        if header is None:
            return None
        declarations = re.sub(r"\(.*?\)|\[.*?\]|\\", "", header[1]).split(",")
        names = [re.split("[=:]", text)[0].split()[-1] for text in declarations if text.strip()]
        split = next((index for index, name in enumerate(names) if name.startswith("*")), len(names))
        positional, keyword_only = names[:split], names[split + 1 :]
    else:
        positional = [one.name for one in parameters if one.kind <= Parameter.POSITIONAL_OR_KEYWORD]
        keyword_only = [one.name for one in parameters if one.kind == Parameter.KEYWORD_ONLY]
    return [name for name in positional if name not in ("self", "/")], keyword_only


def test_the_real_cupy_has_every_name():
    cupy = real_cupy()

    def exists(path):
        owner, _, name = path.rpartition(".")
        return hasattr(operator.attrgetter(owner)(cupy) if owner else cupy, name)

    assert [path for path in public_names() if not exists(path)] == []


def has_own_signature(path: str) -> bool:
    value = operator.attrgetter(path)(standin)
    if inspect.isclass(value):
        return "__init__" in vars(value)
    return inspect.isfunction(value) and "__" not in path


@pytest.mark.parametrize("path", sorted(filter(has_own_signature, set(public_names()))))
def test_parameters_have_the_real_names_in_the_real_order(path):
    name = path.rpartition(".")[2]
    ours = parameter_names(operator.attrgetter(path)(standin), name)
    real_function = operator.attrgetter(path)(real_cupy())
    if isinstance(real_function, real_cupy().ufunc):
        real = [], ["out", "casting", "dtype"]  # the same for all, whatever the docstring calls them
    else:
        real = parameter_names(real_function, name)
    assert real is not None, "CuPy documents no signature"
    (positional, keyword_only), (real_positional, real_keyword_only) = ours, real
    assert positional == real_positional[: len(positional)]
    assert set(keyword_only) <= {*real_positional, *real_keyword_only}
