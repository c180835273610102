"""The one loss by which every library's predictions are judged."""

import numpy as np
from numpy.typing import ArrayLike


def loss(task: str, y: ArrayLike, prediction: ArrayLike) -> float:
    """Mean squared error for regression; else log loss, with `y` as class indices.

    Probabilities are `(rows, classes)`, or `(rows,)` for the second of two classes.
    """
    y, prediction = np.asarray(y), np.asarray(prediction, dtype=np.float64)
    if task == "regression":
        return float(np.mean((y - prediction) ** 2))
    if prediction.ndim == 1:
        prediction = np.column_stack([1 - prediction, prediction])
    likelihood = prediction[np.arange(len(y)), y.astype(np.intp)]
    return float(-np.mean(np.log(np.maximum(likelihood, 1e-15))))
