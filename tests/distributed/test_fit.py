"""Any workers and any partitioning give the model and the history of one process."""

import numpy as np
import pytest
from sklearn.base import clone

from tests.distributed.clusters import assert_same_fit, pinned
from tests.problems import random_case, refusal


def dealt(client, seed, n_workers):
    """Return a function that cuts an array unevenly, with an empty part, and deals the parts at random."""
    rng = np.random.default_rng(seed)

    def deal(array):
        if array is None:
            return None
        cuts = np.sort(rng.integers(0, len(array) + 1, n_workers + 2))
        ranks = [0, 0, *rng.permutation(n_workers), *rng.integers(0, n_workers, 2)]
        return pinned(client, array, [cuts[0], *cuts], ranks)

    return deal


@pytest.mark.parametrize("seed", range(54))  # every task with every loss
def test_random_options(client, seed):
    model, arguments = random_case(seed)
    if refusal(model, arguments["y"]):
        model.set_params(subsample=0.5, sketch="auto", monotone_constraints=None)
    _, other = random_case(seed, n_rows=400)
    valid = [None if array is None else array[:150] for array in other.values()]
    deal = dealt(client, seed, 3 - seed // 2 % 3)
    on_cluster = {name: deal(array) for name, array in arguments.items()}
    assert_same_fit(
        clone(model).fit(**on_cluster, eval_set=[tuple(map(deal, valid))]),
        model.fit(**arguments, eval_set=[valid]),
    )
