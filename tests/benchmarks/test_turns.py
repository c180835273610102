from functools import partial
from typing import Any

from benchmarks.speed.turns import time_rounds


def test_fits_alternate_and_pay_only_for_their_own_rounds() -> None:
    spent: list[int] = []

    def fit(cost: int, callbacks: list[Any], fails: bool = False) -> None:
        (callback,) = callbacks
        spent.append(100)  # binning
        callback.before_fit(None)
        for _ in range(3):
            spent.append(cost)
            callback.after_round(None)
            if fails:
                raise ValueError("broken")

    fits = {"one": partial(fit, 1), "two": partial(fit, 2), "broken": partial(fit, 5, fails=True)}
    results = time_rounds(fits, clock=lambda: sum(spent))
    assert isinstance(results.pop("broken"), ValueError)
    assert results == {"one": [1, 1, 1], "two": [2, 2, 2]}
    assert spent == [100, 1, 100, 2, 100, 5, 1, 2, 1, 2]
