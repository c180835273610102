"""scikit-learn's base classes, with types for mypy.

scikit-learn has no types, and mypy lets a class with an untyped base take any keyword and have any attribute.
Other checkers and editors read scikit-learn's source, and `MYPY` is false for them.
"""

from typing import Any, Self

__all__ = ["BaseEstimator", "ClassifierMixin", "RegressorMixin"]

MYPY = False
if MYPY:

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]:
            raise NotImplementedError

        def set_params(self, **params: Any) -> Self:
            raise NotImplementedError

        set_fit_request: Any
        set_predict_request: Any
        set_score_request: Any
        get_metadata_routing: Any

        def __sklearn_tags__(self) -> Any: ...

    class ClassifierMixin:
        set_predict_proba_request: Any
        set_decision_function_request: Any

    class RegressorMixin: ...

else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
