"""The one loss by which every library's predictions are judged."""

import numpy as np
from numpy.typing import ArrayLike

SMALLEST = 1e-15  # keeps a logarithm finite
QUERY_ROWS = 40  # in a generated table for ranking
_PARTNERS = 64  # of each row, in the concordance


def loss(task: str, y: ArrayLike, prediction: ArrayLike) -> float:
    """Mean squared error, Poisson deviance or log loss, over all rows and outputs.

    Classes come as indices, with probabilities `(rows, classes)`, or `(rows,)` for the second of two classes.
    Multilabel `y` and its probabilities are both `(rows, labels)`.
    For a generated ranking table it is 1 less NDCG@10. For survival it is 1 less the concordance, and a
    censored row's `y` is its time negated.
    """
    y, prediction = np.asarray(y), np.asarray(prediction, dtype=np.float64)
    if task in ("regression", "multioutput"):
        return float(np.mean((y - prediction) ** 2))
    if task == "ranking":
        return 1 - ndcg(y, prediction, np.arange(len(y)) // QUERY_ROWS)
    if task == "survival":
        return 1 - _sampled_concordance(y, prediction)
    if task == "poisson":
        return float(2 * np.mean(y * (_log(y) - _log(prediction)) - y + prediction))
    if task == "multilabel" or prediction.ndim == 1:
        return float(-np.mean(_log(np.where(y, prediction, 1 - prediction))))
    return float(-np.mean(_log(prediction[np.arange(len(y)), y.astype(np.intp)])))


def ndcg(y: np.ndarray, scores: np.ndarray, qid: np.ndarray, k: int = 10) -> float:
    """scikit-learn's NDCG with gains of 2^y - 1, over the queries with a relevant row. `qid` ascends."""
    from sklearn.metrics import ndcg_score

    _, firsts, queries = np.unique(qid, return_index=True, return_inverse=True)
    places = np.arange(len(y)) - firsts[queries]
    shape = len(firsts), places.max() + 2
    gains, padded = np.zeros(shape), np.full(shape, float(scores.min()) - 1)
    gains[queries, places], padded[queries, places] = 2.0**y - 1, scores
    is_judged = gains.any(axis=1)
    return float(ndcg_score(gains[is_judged], padded[is_judged], k=k))


def _sampled_concordance(y: np.ndarray, risks: np.ndarray) -> float:
    """Harrell's concordance over the pairs of each row with its next neighbours, which are random rows."""
    n_right = n_pairs = 0.0
    for shift in range(1, _PARTNERS + 1):
        is_comparable = (y > 0) & (abs(np.roll(y, shift)) > y)
        n_right += (np.sign(risks - np.roll(risks, shift))[is_comparable] + 1).sum() / 2
        n_pairs += is_comparable.sum()
    return float(n_right / n_pairs)


def _log(values: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(values, SMALLEST))
