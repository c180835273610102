"""The one loss by which every library's predictions are judged."""

import numpy as np
from numpy.typing import ArrayLike

SMALLEST = 1e-15  # keeps a logarithm finite


def loss(task: str, y: ArrayLike, prediction: ArrayLike) -> float:
    """Mean squared error, Poisson deviance or log loss, over all rows and outputs.

    Classes come as indices, with probabilities `(rows, classes)`, or `(rows,)` for the second of two classes.
    Multilabel `y` and its probabilities are both `(rows, labels)`.
    """
    y, prediction = np.asarray(y), np.asarray(prediction, dtype=np.float64)
    if task in ("regression", "multioutput"):
        return float(np.mean((y - prediction) ** 2))
    if task == "poisson":
        return float(2 * np.mean(y * (_log(y) - _log(prediction)) - y + prediction))
    if task == "multilabel" or prediction.ndim == 1:
        return float(-np.mean(_log(np.where(y, prediction, 1 - prediction))))
    return float(-np.mean(_log(prediction[np.arange(len(y)), y.astype(np.intp)])))


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, SMALLEST))
