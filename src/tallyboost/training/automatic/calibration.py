"""Temperature scaling and bias correction, which an automatic fit puts in its weights and base score."""

from collections.abc import Sequence

import numpy as np

from tallyboost.backends.protocol import Backend
from tallyboost.backends.workspace import Rows
from tallyboost.exact import portable
from tallyboost.exact.column_statistics import Columns, Index
from tallyboost.losses.objective import Link, Objective
from tallyboost.metrics.custom import resolve
from tallyboost.training.evaluation.evaluator import Evaluator
from tallyboost.training.targets import Targets
from tallyboost.utils.arrays import Array, to_host
from tallyboost.utils.tiles import Tiling

_FACTORS = [twentieths / 20 for twentieths in range(10, 24)]
_SIGNIFICANT_GAIN = 2.0  # of the log-likelihood: chance gives more once in twenty times


def scale_by_temperature(backend: Backend, targets: Targets, rows: Rows, spare: Array) -> float:
    """Scale the trees' part of held-out rows' scores to the least log loss, and return the factor.

    Boosting goes on improving the order of the rows after it has made their probabilities too extreme.
    `spare` is like the scores, and is overwritten. All workers take part.
    """
    if targets.loss.link.has_scale or targets.loss.runs_user_code:
        return 1.0
    margins = targets.rows(backend, rows.bins).scores
    log_loss = Evaluator(backend, "folds", rows, targets, resolve(None, targets.loss, True, True))
    spare[...] = rows.scores - margins

    def loss_at(factor: float) -> float:
        rows.scores[...] = spare * np.float32(factor) + margins
        return next(iter(log_loss.measure(0).values()))

    losses = dict(zip(_FACTORS, map(loss_at, _FACTORS), strict=True))
    best = min(losses, key=losses.__getitem__)
    best = best if (losses[1] - losses[best]) * targets.weights.n_positive > _SIGNIFICANT_GAIN else 1.0
    loss_at(best)
    return best


def corrects_bias(loss: Objective) -> bool:
    """Say whether a fit with this loss gets a `bias_correction`."""
    return loss.link is Link.LOG and not loss.runs_user_code


def bias_correction(targets: Targets, member_scores: Sequence[Array]) -> np.ndarray:
    """Return what to add to the base score, so that the training rows' predictions sum to their targets.

    With a log link, only Poisson's deviance is least there, and a mean of scores is below the score of the
    mean. All workers take part.
    """

    def predictions(rows: Index, outputs: slice) -> np.ndarray:
        scores = sum(to_host(own[outputs, rows]).astype(np.float64) for own in member_scores)
        values = portable.exp(scores / len(member_scores) + targets.base_score[outputs, None])
        return np.where(np.isnan(targets.target[outputs, rows]), np.nan, values)

    context = targets.weights, Tiling()
    predicted = Columns(predictions, targets.n_outputs, *context).means()
    actual = Columns.of(targets.target.T, *context).means()
    is_known = (actual > 0) & (predicted > 0) & (predicted < np.inf)
    ratios = np.where(is_known, actual, 1) / np.where(is_known, predicted, 1)
    return np.array(list(map(portable.log, ratios.tolist())))
