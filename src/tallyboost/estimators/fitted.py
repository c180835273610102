"""What an estimator does with its fitted model: it predicts, scores, explains and exports."""

import os
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from tallyboost import params
from tallyboost.data.dataset import Dataset
from tallyboost.data.examples import RawExamples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.records import as_rows
from tallyboost.data.inputs.table import as_table
from tallyboost.exact.communicator import Shard
from tallyboost.explain.explanation import explanation, import_shap
from tallyboost.explain.nodes import Importance, importance, trees_to_dataframe
from tallyboost.explain.words import word_importance
from tallyboost.export.xgboost_model import write_xgboost
from tallyboost.model.ensemble import Model
from tallyboost.params import rules
from tallyboost.prediction.outputs import Output
from tallyboost.prediction.predictor import Predictor
from tallyboost.prediction.shap_values import ShapPredictor, word_shap_values
from tallyboost.prediction.small_batch import small_batch_predictor
from tallyboost.utils.arrays import Array, to_host
from tallyboost.utils.lazy import is_on_cluster

if TYPE_CHECKING:
    import pandas
    import shap
    from onnx import ModelProto


Rounds: TypeAlias = tuple[int, int] | None
"""The first round of a prediction, and the one after its last. As in XGBoost, 0 for that means the end."""


class FittedModelMixin(params.Parameters):
    """The methods of an estimator that need only its model and its resources."""

    model_: Model
    classes_: np.ndarray  # only a classifier has them, but in its dataclass they would be a parameter

    def _predictor(self) -> Predictor:
        if not hasattr(self, "model_"):  # the check takes as long as predicting a row
            check_is_fitted(self)
        resources = {name: getattr(self, name) for name in ("device", "n_jobs", "memory_limit")}
        params.check(**resources)
        return Predictor(self.model_, getattr(self, "classes_", None), type(self).__name__, **resources)

    def _predict(self, output: Output, X: Any, margin: Any = None, rounds: Rounds = None) -> Array:
        if rounds is not None:
            predictor = self._predictor()
            return _predict_anywhere(
                replace(predictor, model=_of_rounds(self.model_, rounds)), output, X, margin
            )
        if type(X) is np.ndarray and hasattr(self, "model_"):  # the predictor would agree, but later
            small_batch = small_batch_predictor(self.model_, self.device, self.n_jobs, self.memory_limit)
            if small_batch and small_batch.takes_as_floats(X):
                return small_batch.predict(output, X, margin, getattr(self, "classes_", None))
        return _predict_anywhere(self._predictor(), output, X, margin)

    def _score(self, output: Output, measure: Callable[..., float], X: Any, info: MetaInfo) -> float:
        """Return `measure(info, predicted, shard)`, here or on a cluster."""
        if is_on_cluster(X):
            from tallyboost.distributed.predict import score_on_cluster

            return score_on_cluster(self._predictor(), output, measure, RawExamples(X, info))
        predicted = to_host(self._predictor().predict(output, X, info.margin))
        return measure(info, predicted, Shard.whole(len(predicted)))

    def apply(self, X: Any) -> np.ndarray:
        """Return the leaf that each row reaches in each tree, as its node number: `(rows, trees)`."""
        return self._predict("leaves", X)

    def shap_values(self, X: Any, outputs: Any = None, base_margin: Any = None) -> np.ndarray:
        """Return each column's exact contribution to each row's raw score, by path-dependent TreeSHAP.

        The result is float64 `(rows, columns + 1)` with the bias last, which includes `base_margin`. Each row
        sums to its raw score, before any link: to log-odds, or to quantiles that are not yet sorted.
        Several outputs add a third axis. `outputs` indexes it, with a position or a list of positions, and
        only those are computed. The work is done on the CPU, though input on a GPU gets a CuPy array.
        """
        return _predict_anywhere(ShapPredictor.of(self._predictor(), outputs), "raw", X, base_margin)

    def shap_interaction_values(self, X: Any, outputs: Any = None, base_margin: Any = None) -> np.ndarray:
        """Divide `shap_values` among pairs of columns, exactly: float64 `(rows, columns + 1, columns + 1)`.

        A pair's effect is shared between its two cells, and the diagonal has each column's own. Summing over
        either axis gives `shap_values`, whose arguments these are. Several outputs add a last axis.
        """
        return _predict_anywhere(ShapPredictor.of(self._predictor(), outputs, True), "raw", X, base_margin)

    def explain(self, X: Any, outputs: Any = None, base_margin: Any = None) -> "shap.Explanation":
        """Return `shap_values` with the columns' names and cells, as each of `shap.plots` takes them.

        Those plots show one output at a time, so for several classes choose one, as in `outputs=0`.
        """
        import_shap()
        if is_on_cluster(X) or isinstance(X, Dataset):
            raise TypeError(
                "explain shows each cell's value, so it needs a raw table that is in this process"
            )
        predictor, schema = ShapPredictor.of(self._predictor(), outputs), self.model_.schema
        table = as_table(as_rows(X, schema.names)).aligned(*schema.layout, "X", predictor.estimator)
        labels = self.classes_ if self.model_.link == "softmax" else np.arange(self.model_.n_outputs)
        names = list(map(str, labels[predictor.outputs])) if predictor.outputs.ndim else None
        return explanation(to_host(predictor.predict("raw", table, base_margin)), table, schema, names)

    def feature_importance(self, kind: Importance = "gain") -> np.ndarray:
        """Return `(columns,)`: each column's number of "splits", or their total "gain" or "cover"."""
        check_is_fitted(self)
        return importance(self.model_, kind)

    def word_importance(self, column: str | int, kind: Importance = "gain") -> dict[str, float]:
        """Divide the `feature_importance` of a column of free text among its words and pairs, largest first.

        The key "" has what belongs to no word, such as splits on the text's length.
        """
        check_is_fitted(self)
        return word_importance(self.model_, column, kind)

    def word_shap_values(
        self, X: Any, column: str | int, output: int | None = None
    ) -> list[dict[str, float]]:
        """Divide each row's SHAP value of a column of free text among its words and pairs, largest first.

        The key "" has the rest, such as the effect of the length, or of words that the row lacks.
        A model with several outputs needs the position of one as `output`.
        """
        return word_shap_values(self._predictor(), X, column, output)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the total gain of all splits."""
        gains = self.feature_importance()
        return gains / (gains.sum() or 1.0)

    def trees_to_dataframe(self, tree: int | None = None) -> "pandas.DataFrame":
        """Return a row for each node of all trees, or of one, numbered as in `apply`.

        A value goes to node `left` if it is at most `threshold`, or among `categories`, and else to `right`.
        Missing values and unseen levels go to the side in `missing`. A leaf, whose `left` is -1, adds its
        `value` to the raw score of its `output`; both are arrays if trees have several outputs.
        """
        check_is_fitted(self)
        return trees_to_dataframe(self.model_, tree)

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

        _refuse_text(self.model_, "ONNX")
        return to_onnx(self.model_, getattr(self, "classes_", None), np.dtype(dtype))

    def to_xgboost(self, path: str | os.PathLike[str], *, recode: bool = True) -> None:
        """Write XGBoost's model file, without needing XGBoost: JSON if the name ends in .json, else UBJSON.

        With `recode`, a model fitted on a data frame stores its categories so that XGBoost 3.1 and later
        re-code a frame to match. Treelite refuses such a file. A ValueError names what the file cannot hold.
        """
        check_is_fitted(self)
        _refuse_text(self.model_, "XGBoost's format")
        write_xgboost(path, self.model_, getattr(self, "classes_", None), recode)


def _of_rounds(model: Model, rounds: Any) -> Model:
    n_rounds = len(model.round_starts) - 1
    is_pair = isinstance(rounds, tuple | list) and len(rounds) == 2
    if not (
        is_pair
        and all(rules.is_a(own, Integral) for own in rounds)
        and 0 <= rounds[0] < (rounds[1] or n_rounds) <= n_rounds
    ):
        raise ValueError(
            f"iteration_range={rounds!r} is not valid: it must be (start, stop) with "
            f"0 <= start < stop <= {n_rounds}, which is n_estimators_"
        )
    return model.of_rounds(rounds[0], rounds[1] or n_rounds)


def _refuse_text(model: Model, format: str) -> None:
    if used := model.used_columns & model.schema.vocabularies.keys():
        raise ValueError(
            f"the model reads column {model.schema.column_names[min(used)]!r} as free text, which {format} "
            "cannot hold: fit with text_features=None, or without that column"
        )


def _predict_anywhere(predictor: Predictor, output: Output, X: Any, margin: Any) -> Array:
    """Predict in this process or, if the rows are on a cluster, lazily there."""
    if is_on_cluster(X):
        from tallyboost.distributed.predict import predict_lazily

        return predict_lazily(predictor, output, X, margin)
    return predictor.predict(output, X, margin)
