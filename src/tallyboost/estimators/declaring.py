"""Making an estimator's constructor and docstring from its declared parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

from tallyboost import foreign, params

Class = TypeVar("Class", bound=type)


@dataclass_transform(kw_only_default=True, eq_default=False)
def taking(declared: type[params.Parameters]) -> Callable[[Class], Class]:
    """Decorates an estimator that inherits from `declared`."""

    def declare(kind: Any) -> Any:
        kind._declared, kind.__doc__ = declared, f"{kind.__doc__}\n\n{params.describe(declared)}"
        kind = dataclass(kind, kw_only=True, eq=False, repr=False)
        kind.__init__ = foreign.advising(kind.__init__)
        return kind

    return declare
