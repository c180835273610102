"""The CUDA tests can fail: each removes one safeguard from a real kernel, and a fit must notice."""

import pytest

from tests.emulator.errors import KernelError
from tests.problems import estimator, make_problem

MUTATIONS = {
    "barrier before the flush": ("histogram.cu", "__syncthreads();  // the sums are complete", "", "race"),
    "barrier after loading cuts": ("binning.cu", "__syncthreads();", "", "race"),
    "shared atomic": (
        "histogram.cu",
        "atomicAdd(cell + GRADIENT * PLANE, g)",
        "(cell[GRADIENT * PLANE] += g) - g",
        "race",
    ),
    "global atomic": ("common.cuh", "atomicAdd((u64*)total, (u64)value);", "*total += value;", "race"),
    "bounds check on rows": ("predict.cu", "if (row >= n_rows) return;", "", "out of bounds"),
    "bounds check on columns": ("binning.cu", "if (column >= n_columns) return;", "", "out of bounds|race"),
}


@pytest.mark.parametrize(("file", "old", "new", "report"), MUTATIONS.values(), ids=MUTATIONS)
def test_a_removed_safeguard_is_reported(emulator, file, old, new, report):
    X, y = make_problem("regression", 2500)
    with emulator.mutate(file, old, new), pytest.raises(KernelError, match=report):
        estimator("regression", device="cuda", n_estimators=1).fit(X, y)
