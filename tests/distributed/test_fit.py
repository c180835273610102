"""Any workers and any partitioning give the model and the history of one process."""

import copy

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.base import clone

import tallyboost as tb
from tallyboost.data.examples import RawExamples
from tallyboost.data.files.options import Conventions
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.distributed.placement import place
from tallyboost.estimators.saving import conventions_of
from tallyboost.metrics.builtin import usable_with
from tests.automatic.tables import shops
from tests.distributed.clusters import addresses_of, assert_same_fit, pinned
from tests.problems import estimator, make_outputs, make_problem, random_case, refusal
from tests.training.test_warm_start_bins import season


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


@pytest.mark.parametrize("seed", [*range(1, 6), *range(0, 54, 6), 13, 47])  # every task, and every loss
def test_random_options(client, seed):
    model, arguments = random_case(seed)
    if refusal(model, arguments["y"]):
        model.set_params(subsample=0.5, sketch="auto", monotone_constraints=None)
    valid = [None if array is None else array[:150] for array in arguments.values()]
    deal = dealt(client, seed, 3 - seed % 5 // 2)
    on_cluster = {name: deal(array) for name, array in arguments.items()}
    assert_same_fit(
        clone(model).fit(**on_cluster, eval_set=[tuple(map(deal, valid))]),
        model.fit(**arguments, eval_set=[valid]),
    )


def test_early_stopping_passes_over_the_training_set(client):
    (X, y), valid = make_problem("regression", 300), make_problem("regression", 300, seed=1)
    model = estimator("regression", n_estimators=30, learning_rate=1.0, early_stopping_rounds=2)
    expected = clone(model).fit(X, y, eval_set=[valid]).best_iteration_
    assert model.fit(dealt(client, 0, 3)(X), y, eval_set=[valid, (X, y)]).best_iteration_ == expected


def frame_problem(n_rows=1500):
    """Sorted by a text column with many levels, so that partitions have different ones."""
    X, y = make_problem("multiclass", n_rows)
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(y=np.array(["low", "mid", "top"])[y])
    frame["c"] = frame["c"].astype("category")
    frame["d"] = [f"town {number:03}" for number in np.random.default_rng(0).integers(0, 700, n_rows)]
    return frame.assign(w=np.arange(n_rows) % 3).sort_values("d", ignore_index=True)


def test_frames_with_text_many_levels_empty_partitions_and_early_stopping(client):
    def fit(frame):
        train, valid = frame[(frame.d < "town 100") | (frame.d > "town 250")], frame[frame.w == 1]
        model = tb.TallyClassifier(
            n_estimators=100, learning_rate=0.9, early_stopping_rounds=2, class_weight="balanced"
        )
        X, y = train[list("abcdef")], train.y
        return model.fit(X, y, train.w, eval_set={"train": (X, y), "valid": (valid[list("fedcba")], valid.y)})

    frame = frame_problem()
    model, expected = fit(dd.from_pandas(frame, npartitions=9)), fit(frame)
    assert_same_fit(model, expected)
    assert model.model_.schema.encodings
    assert model.n_estimators_ == expected.n_estimators_ < 50
    assert model.feature_names_in_.tolist() == list("abcdef")
    assert model.device_ == "cpu"


@pytest.mark.parametrize("options", [{}, {"time_ordered": True, "loss": "tweedie"}], ids=["bag", "alone"])
def test_an_automatic_fit(client, options):
    X, y = shops(1200, n_shops=40)
    rows = np.where(np.arange(1200) % 7, np.arange(1200), 0)  # one row is common
    frame = X.assign(y=y.clip(0)).iloc[rows].reset_index(drop=True).assign(w=np.arange(1200) % 4)
    model = tb.TallyRegressor(effort="fast", max_bin=32, max_depth=2, learning_rate=0.7, **options)
    spread = dd.from_pandas(frame, npartitions=2 + 3 * bool(options))  # a worker may have no rows
    found, expected = (clone(model).fit(own[list(X)], own["y"], own["w"]) for own in (spread, frame))
    assert_same_fit(found, expected)
    assert found.recipe_ == expected.recipe_
    assert options or found.model_.schema.crosses
    np.testing.assert_array_equal(found.oof_predictions_, expected.oof_predictions_)


def test_dates_as_text_that_only_some_partitions_can_tell(client):
    days = pd.Series(sorted(pd.date_range("2020-01-01", periods=600), key=lambda day: day.day))
    frame = pd.DataFrame({"day": days.dt.strftime("%d/%m/%Y"), "y": days.dt.month})
    spread = dd.from_pandas(frame, npartitions=9)
    model = tb.TallyRegressor(n_estimators=3).fit(spread[["day"]], spread.y)
    expected = tb.TallyRegressor(n_estimators=3).fit(days.to_frame("day"), frame.y)
    assert model.model_.fingerprint() == expected.model_.fingerprint()


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass", "multilabel"])
def test_every_metric(client, task):
    X, y = make_outputs(3, 600) if task == "multilabel" else make_problem(task, 600)
    y = {"multilabel": y > 0, "regression": np.exp(y / 9)}.get(task, y)
    model, weight = estimator(task, n_estimators=2), np.arange(600) % 4
    loss = model._loss_for(3 if task == "multiclass" else 2)
    undefined = {"regression": [], "multilabel": ["gamma", "mcc", "kappa"]}.get(task, ["gamma"])
    model.set_params(eval_metric=[name for name in usable_with(loss) if name not in undefined])
    if task == "regression":
        model.set_params(loss="gamma")
    deal = dealt(client, 1, 2)
    far = pinned(client, X[:200], [], [2])  # a worker with no training rows
    on_cluster = clone(model).fit(deal(X), y, eval_set=[(far, y[:200]), (deal(X), y, weight)])
    assert_same_fit(on_cluster, model.fit(X, y, eval_set=[(X[:200], y[:200]), (X.copy(), y, weight)]))


@pytest.mark.parametrize("options", [{"time_ordered": True}, {"class_weight": {True: 3}}])
def test_validation_fraction(client, options):
    X, y = make_problem("binary")
    model = estimator("binary", n_estimators=30, learning_rate=1, early_stopping_rounds=2, **options)
    assert_same_fit(clone(model).fit(dealt(client, 0, 3)(X), y), model.fit(X, y))


def test_a_warm_start_goes_on_from_either_side(client):
    X, y = make_problem("multiclass")
    model, lazy = estimator("multiclass", warm_start=True), da.from_array(X, (400, -1))
    for n_estimators, table in [(2, lazy), (4, X), (6, lazy)]:
        model.set_params(n_estimators=n_estimators).fit(table, y, eval_set=[(table, y)])
    assert_same_fit(model, estimator("multiclass", n_estimators=6).fit(X, y, eval_set=[(X, y)]))


def test_a_warm_start_learns_new_rows_and_keeps_an_order(client):
    def rows(number):
        X, y = season(number, 600, n_stores=40)
        return X.assign(fee=pd.Categorical(X["fee"], [2, 0, 1], ordered=True)), y

    here, there, binned = (
        tb.TallyRegressor(n_estimators=2, max_bin=24, warm_start=True)
        .fit(*rows(0))
        .set_params(n_estimators=4)
        for _ in range(3)
    )
    X, y = rows(4)
    lazy = dd.from_pandas(X, 3), dd.from_pandas(pd.Series(y), 3)
    on_dataset = copy.deepcopy(binned).fit(tb.Dataset(X, y, max_bin=24))
    assert_same_fit(there.fit(*lazy), here.fit(X, y))
    assert_same_fit(binned.fit(tb.Dataset(*lazy, max_bin=24)), on_dataset)
    assert there.model_.schema.columns[2].levels == (2, 0, 1)


def test_a_new_fit_forgets_how_earlier_files_were_read(client):
    X, y = make_problem("regression", 100)
    model = estimator("regression", n_estimators=1)
    model._conventions = Conventions(missing=["?"])
    assert conventions_of(model.fit(da.from_array(X), y)) == Conventions()


def test_awkward_chunks(client):
    X, y = make_problem("regression")
    kept, weight = X[:, 0] > -1, np.arange(len(y)) % 5
    expected = estimator("regression").fit(X[kept], y[kept], weight[kept], eval_set=[(X[:99], y[:99])])
    by_columns = da.from_array(X, (401, 4))
    of_unknown_lengths = by_columns[da.from_array(kept, 401)]
    model = estimator("regression").fit(
        of_unknown_lengths,
        dd.from_pandas(pd.Series(y[kept]), npartitions=11),
        weight[kept].tolist(),
        eval_set=[(X[:99], da.from_array(y[:99], 10))],
    )
    assert_same_fit(model, expected)


def test_X_and_y_come_from_one_run_of_a_shuffle(client):
    frame = pd.DataFrame({"a": np.arange(600) % 50, "key": np.arange(600) % 7})
    shuffled = dd.from_pandas(frame.assign(y=frame.a >= 25), npartitions=6).shuffle("key")
    model = tb.TallyClassifier(n_estimators=1, eval_metric="accuracy")
    model.fit(shuffled[["a"]], shuffled.y, eval_set=[(shuffled[["a"]], shuffled.y)])
    assert model.evals_result_ == {"valid_0": {"accuracy": [1.0]}}


def test_partitions_stay_where_they_are_and_new_ones_are_spread(client):
    X, y = make_problem("regression", 600)
    addresses = addresses_of(client)
    _, _, layout = place(client, [RawExamples(pinned(client, X, [100, 100, 500], [2, 1, 0, 2]), MetaInfo(y))])
    assert layout.addresses == [addresses[2], None, addresses[0], addresses[2]]
    with dask.annotate(workers=addresses[:1]):
        lazy = da.ones((600, 2), chunks=(100, 2))
    with dask.config.set({"optimization.fuse.active": False}):
        _, _, layout = place(client, [RawExamples(lazy, MetaInfo(y))])
    assert sorted(layout.addresses) == sorted(2 * addresses)


def test_the_limit_is_each_workers_and_the_largest_plan_is_reported(client):
    X, y = make_problem("regression", 30_000)
    lazy, model = pinned(client, X, [100], [0, 1]), estimator("regression", max_depth=10)
    roomy = clone(model).fit(lazy, y).memory_
    assert 4 * 29_900 in roomy.buffers.values()  # the scores
    assert roomy.peak <= roomy.total < roomy.limit < psutil.virtual_memory().total // 2
    tight = clone(model).set_params(memory_limit=roomy.total - (1 << 20)).fit(lazy, y)
    assert tight.memory_.total <= tight.memory_.limit == roomy.total - (1 << 20)
    assert_same_fit(tight, model.fit(X, y))
    with pytest.raises(MemoryError, match=r"memory_limit=1 KiB is too small.*Dask worker at tcp://"):
        model.set_params(memory_limit=1024).fit(lazy, y)


X, y = make_problem("regression", 100)
LAZY = da.from_array(X, (30, -1))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"X": LAZY, "y": y[:99]}, ValueError, "y has length 99, but X has 100 rows"),
        ({"X": LAZY}, ValueError, "requires y"),
        ({"X": LAZY, "y": y, "sample_weight": 2}, TypeError, "one entry for each row"),
        ({"X": LAZY[:, 0], "y": y}, ValueError, "must be a 2-D table"),
        ({"X": LAZY[:0], "y": y[:0]}, ValueError, "X is empty"),
        ({"X": dask.delayed(X), "y": y}, TypeError, "takes Dask arrays"),
        (
            {"X": LAZY, "y": np.where(np.arange(100) == 95, np.nan, y)},
            ValueError,
            "y in partition 3 contains NaN",
        ),
        ({"X": LAZY.map_blocks(lambda _: 1 / 0, meta=X), "y": y}, ZeroDivisionError, "division"),
        ({"X": X, "y": da.from_array(y)}, TypeError, "y is a Dask collection"),
        ({"X": X, "y": y, "eval_set": [(LAZY, y)]}, TypeError, "X is a Dask collection"),
        ({"X": LAZY, "y": y, "eval_set": [(LAZY[:, :3], y)]}, ValueError, "has 3 features"),
    ],
)
def test_bad_input_is_refused(client, arguments, error, words):
    model = tb.TallyRegressor()
    with pytest.raises(error, match=words):
        model.fit(**arguments)
    assert not hasattr(model, "model_")


def test_there_must_be_a_client():
    with pytest.raises(ValueError, match="there is no Client"):
        tb.TallyRegressor().fit(LAZY, y)
