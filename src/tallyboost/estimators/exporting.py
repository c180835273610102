"""The methods that write a fitted estimator in other libraries' formats."""

import os
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from tallyboost.export.xgboost_model import write_xgboost
from tallyboost.model.ensemble import Model

if TYPE_CHECKING:
    from onnx import ModelProto


class Exporting:
    model_: Model

    def to_onnx(self, *, dtype: DTypeLike = "float32") -> "ModelProto":
        """Return the model as an ONNX graph, whose numbers go in and come out as float32 or float64.

        The input is `X`, `(rows, columns)`. If any column holds text or times, each column is instead an
        input `(rows, 1)` with its own name. The outputs are a regressor's `variable`, `(rows, outputs)`, or
        a classifier's `label` and `probabilities`. A ValueError names what the graph cannot hold.
        """
        check_is_fitted(self)
        if dtype not in ("float32", "float64", np.float32, np.float64):
            raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
        from tallyboost.export.onnx_model import to_onnx

        return to_onnx(self.model_, getattr(self, "classes_", None), np.dtype(dtype))

    def to_xgboost(self, path: str | os.PathLike[str], *, recode: bool = True) -> None:
        """Write XGBoost's model file, without needing XGBoost: JSON if the name ends in .json, else UBJSON.

        With `recode`, a model fitted on a data frame stores its categories so that XGBoost 3.1 and later
        re-code a frame to match. Treelite refuses such a file. A ValueError names what the file cannot hold.
        """
        check_is_fitted(self)
        write_xgboost(path, self.model_, getattr(self, "classes_", None), recode)
