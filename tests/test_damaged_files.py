"""A damaged model, dataset or checkpoint file is refused clearly, or else can be used.

`FUZZ_TRIALS=2000 pytest tests/test_damaged_files.py` tries that many changes on each file.
"""

import os
import pickle
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import tallyboost as tb
from tallyboost.data import storage as dataset_file
from tallyboost.model import storage as model_file
from tallyboost.training.resume import checkpoint_file
from tests import damage
from tests.model import samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

N_TRIALS = int(os.environ.get("FUZZ_TRIALS", 24))
MAX_BYTES = 16 << 20
X, y = samples.table(60), samples.target(60)
SMALL = {"n_estimators": 2, "max_depth": 3, "max_bin": 8, "min_samples_leaf": 1, "device": "cpu", "n_jobs": 1}
RESUMED = tb.TallyRegressor(**SMALL | {"n_estimators": 3}, drop_rate=0.5, early_stopping_rounds=2)


def save_checkpoint(path):
    class Interrupt(tb.callbacks.Callback):
        def after_round(self, state):
            if state.iteration == 1:
                raise InterruptedError

    with pytest.raises(InterruptedError):
        resume(path, Interrupt())


def resume(path, *callbacks):
    estimator = clone(RESUMED).set_params(callbacks=[tb.callbacks.Checkpoint(path), *callbacks])
    return estimator.fit(X, np.column_stack([y, y % 3]), eval_set=[(X, np.column_stack([y, y]))])


def stored(fixture):
    return lambda path: path.write_bytes((Path(__file__).parent / fixture).read_bytes())


def uses_of_model(path):
    estimator = tb.load(path)
    model, rows = estimator.model_, X[:9]

    def apply():
        assert model.is_leaf[model.tree_starts[:-1] + estimator.apply(rows)].all()

    def train_on():
        short = {"n_estimators": len(model.round_starts), "leaf_steps": 2, "device": "cpu", "n_jobs": 1}
        again = tb.load(path).set_params(warm_start=True, **short)
        answers = again.predict(X)
        if hasattr(again, "classes_") and answers.ndim == 1:
            answers = again.classes_[np.arange(len(X)) % len(again.classes_)]
        again.fit(X, y if model.link == "sorted" else answers[::-1])

    yield from (apply, train_on, model.fingerprint, estimator.trees_to_dataframe, estimator.to_onnx)
    yield lambda: estimator.feature_importances_
    yield lambda: estimator.predict(rows)
    yield lambda: estimator.predict(rows[:1])
    yield lambda: estimator.shap_values(rows)
    for position in model.schema.vocabularies:
        yield lambda p=position: (estimator.word_importance(p), estimator.word_shap_values(rows, p))
    if hasattr(estimator, "shape_function"):
        yield lambda: [estimator.shape_function(term) for term in (0, 5, *estimator.interactions_)]
    if hasattr(estimator, "predict_interval"):
        yield lambda: estimator.predict_interval(rows)
        yield lambda: estimator.predict_distribution(rows).mean()
    yield lambda: pickle.loads(pickle.dumps(estimator))
    yield lambda: estimator.to_xgboost(path.with_name("exported.json"))
    yield lambda: estimator.save(path.with_name("again"))


def uses_of_dataset(path):
    dataset = tb.Dataset.open(path)
    kind = (
        tb.TallyClassifier if np.asarray(dataset._examples.info.y).dtype.kind in "OU" else tb.TallyRegressor
    )
    yield lambda: kind(**SMALL).fit(dataset, eval_set=[dataset]).predict(dataset)
    yield lambda: dataset.save(path.with_name("again"))


def uses_of_checkpoint(path):
    checkpoint_file.read(path)
    yield lambda: resume(path).shap_values(X[:9])


READERS = {
    model_file.MAGIC: (tb.load, model_file.ModelFileError, uses_of_model),
    dataset_file.MAGIC: (tb.Dataset.open, dataset_file.DatasetFileError, uses_of_dataset),
    checkpoint_file.MAGIC: (checkpoint_file.read, checkpoint_file.CheckpointFileError, uses_of_checkpoint),
}
FILES = {
    "model of version 3": stored("model/fixtures/v3/classifier.tally"),
    **{f"{name} model": stored(samples.CURRENT / f"{name}.tally") for name in samples.NAMES},
    "dataset": stored("data/fixtures/v1.bins"),
    "dataset of several targets": lambda path: tb.Dataset(X, np.column_stack([y, y]), max_bin=8).save(path),
    "dataset from a file": stored("data/fixtures/v1-from-a-file.bins"),
    "checkpoint": save_checkpoint,
    "dataset of sparse bins": stored("data/fixtures/v2_sparse.bins"),
    "dataset of text": stored("data/fixtures/v2_text.bins"),
}


@pytest.fixture
def file(tmp_path, name):
    """The path, the sound file's contents, what puts others there and reads them, its error, and its uses."""
    FILES[name](path := tmp_path / "file")
    contents = path.read_bytes()
    reader, error, uses = READERS[contents[:8]]

    def read(changed):
        path.unlink()  # a dataset may still have it mapped
        path.write_bytes(changed)
        return reader(path)

    return path, contents, read, error, uses


@pytest.mark.parametrize("name", ["binary model", "dataset", "checkpoint"])
def test_every_cut_and_every_flipped_bit_is_refused(file):
    _, contents, read, error, _ = file
    for position in [*range(40), *range(40, len(contents), 13), len(contents) - 1]:
        flipped = bytearray(contents)
        flipped[position] ^= 1 << position % 8
        for damaged in (contents[:position], flipped):
            with pytest.raises(error, match=r"file .*(truncated|corrupt)"):
                read(damaged)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("n_trials", [10, pytest.param(N_TRIALS, marks=pytest.mark.slow)])
def test_a_changed_file_under_a_right_checksum_is_refused_or_can_be_used(file, name, n_trials):
    path, contents, read, error, uses = file
    first_seed, n_used = N_TRIALS * list(FILES).index(name), 0
    for change, mutant in damage.mutants(contents, read, range(first_seed, first_seed + n_trials)):
        print(change)  # the last is the one that failed
        tracemalloc.start()
        try:
            read(mutant)
        except error:
            continue
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < MAX_BYTES
        for use in uses(path):
            with suppress(ValueError, FloatingPointError):
                use()
                n_used += 1
    assert n_used
