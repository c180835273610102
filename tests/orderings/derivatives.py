"""A built-in loss's derivatives and value at any scores, on either device."""

from contextlib import contextmanager

import numpy as np

from tallyboost.backends import open_backend
from tallyboost.data.examples import Examples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.exact.communicator import Shard
from tallyboost.training.targets import Targets
from tallyboost.training.tree.gradients import Gradients
from tallyboost.training.variants.survival import LIKELIHOODS
from tallyboost.utils.arrays import to_host


@contextmanager
def _at_scores(device, loss, scores, info):
    info = (info | MetaInfo(margin=scores)).read(len(scores))
    with open_backend(device, 2) as backend:
        examples = Examples.without_table(info, Shard.whole(len(scores)))
        targets = Targets(examples, loss, backend.threads, np.zeros(1))
        yield backend, targets, targets.rows(backend, backend.zeros((len(scores), 4), np.uint8))


def derivatives(device, loss, scores, **info):
    """Return each row's gradient and Hessian, for a unit of its weight."""
    with _at_scores(device, loss, scores, MetaInfo(**info)) as arguments:
        gradients = Gradients(*arguments)
        gradients.refresh(0)
        gradients.refresh(1)  # nothing may be left over from the round before
        return [to_host(array)[0] for array in gradients.given]


def mean_loss(device, loss, scores, **info):
    with _at_scores(device, loss, scores, MetaInfo(**info)) as (backend, targets, rows):
        return LIKELIHOODS[loss.kernels](backend, targets, rows).mean_loss(rows.scores)
