"""Tables past 2**31 cells and past the size of memory. `pytest --huge` runs the fits that really are so."""

import json
import mmap

import numpy as np
import pytest

import tallyboost as tb
from tallyboost.backends.protocol import Backend
from tests.emulator import state
from tests.emulator.real import has_gpu
from tests.problems import estimator, make_problem
from tests.resident import in_new_process, needs_linux, status


def test_offsets_into_the_bins_have_64_bits(monkeypatch, device):
    """Rows are padded until half of them lie past byte 2**32. The padding is never touched."""
    X, y = make_problem("regression", 600)
    model = estimator("regression", n_estimators=2, loss="huber", device=device)
    narrow_bins = Backend.new_bins

    def wide_bins(backend, shape):
        if shape[1] < X.shape[1]:  # a tree's sampled features, which are written row after row
            return narrow_bins(backend, shape)
        shape = (shape[0], 2**33 // shape[0] // 4 * 4)
        if device == "cpu":
            return np.ndarray(shape, np.uint8, mmap.mmap(-1, shape[0] * shape[1], mmap.MAP_PRIVATE))
        bins = backend.xp.empty(shape, np.uint8)
        bins[:, :8] = 0
        return bins

    for share in (0.7, 1):
        expected = model.set_params(colsample_bytree=share).fit(X, y).model_.fingerprint()
        with monkeypatch.context() as patch, state.emulator.settings(checks=False, memory_bytes=2**35):
            patch.setattr(Backend, "new_bins", wide_bins)
            assert model.fit(X, y).model_.fingerprint() == expected


def batches(n_rows, n_columns, first_late_row):
    """The target follows the first column, and in the late rows the last one too."""
    size = 50_000
    for start in range(0, n_rows, size):
        X = np.random.default_rng(start).random((size, n_columns), np.float32)
        X[:, -1] = np.rint(X[:, -1]) + (start >= first_late_row)
        yield X, X[:, 0].astype(np.float64) + 50 * (X[:, -1] > 1.5)


@pytest.mark.huge
def test_signal_in_the_last_rows_of_more_than_2_to_the_31_cells_is_learned(device):
    if device == "cuda" and not has_gpu():
        pytest.skip("too slow for the emulator")
    dataset = tb.Dataset.from_batches(lambda: batches(10_000_000, 250, 9_500_000), device=device)
    model = tb.TallyRegressor(n_estimators=3, learning_rate=1, max_depth=4, colsample_bynode=1, device=device)
    X, y = next(batches(50_000, 250, 0))
    assert model.fit(dataset).score(X, y) > 0.99


@needs_linux
@pytest.mark.huge
def test_37_million_rows_train_from_batches_in_two_gigabytes():
    result = in_new_process("tests.training.test_huge")
    assert result["resident"] < 2e9
    assert result["score"] > 0.99


if __name__ == "__main__":
    rows = tb.Dataset.from_batches(lambda: batches(37_000_000, 20, 30_000_000), device="cpu")
    fitted = tb.TallyRegressor(n_estimators=10, learning_rate=0.8, max_depth=8, device="cpu").fit(rows)
    print(json.dumps({"score": fitted.score(*next(batches(50_000, 20, 0))), "resident": status("VmHWM")}))
