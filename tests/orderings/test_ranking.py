"""The ranker's gradients, metrics and input."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold

import tallyboost as tb
from tallyboost.losses.ranking import Ranking, RankingLoss
from tests.orderings.derivatives import derivatives
from tests.orderings.tables import RANKING_LOSSES, make_queries

TOP = 32


def ranker(**options):
    return tb.TallyRanker(**{"n_estimators": 5, "max_depth": 3, **options})


def fingerprint(*arguments, **keywords):
    return ranker().fit(*arguments, **keywords).model_.fingerprint()


def dcg(gains, discounts):
    return gains @ discounts[: len(gains)]


def average_precision(labels, k):
    hits = labels[:k] > 0
    return (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].sum() / min((labels > 0).sum(), k)


def plain_lambdas(method, labels, scores):
    """Swap each pair of one query's rows, which are sorted by score, and see what the metric does."""
    n, gains = len(labels), 2**labels - 1
    discounts = 1 / np.log2(np.arange(n) + 2)
    ideal = dcg(np.sort(gains)[::-1][:TOP], discounts)
    discounts[TOP:] = discounts[TOP:].sum() / max(n - TOP, 1)
    (g, h), total = np.zeros((2, n)), 0
    for i, j in combinations(range(n), 2):
        if i < TOP and labels[i] != labels[j]:
            swapped = np.arange(n)
            swapped[[i, j]] = j, i
            change = {
                "ndcg": (dcg(gains, discounts) - dcg(gains[swapped], discounts)) / ideal,
                "map": average_precision(labels, TOP) - average_precision(labels[swapped], TOP),
                "pairwise": 1,
            }[method]
            better, worse = (i, j) if labels[i] > labels[j] else (j, i)
            stake, wrong = abs(change) / (0.01 + scores[i] - scores[j]), expit(scores[worse] - scores[better])
            g[[better, worse]] += np.array([-1, 1]) * stake * wrong
            h[[better, worse]] += stake * wrong * (1 - wrong)
            total += 2 * stake * wrong
    return np.array([g, h]) * (np.log2(1 + total) / total if total else 0)


@pytest.mark.parametrize("method", RANKING_LOSSES)
def test_gradients_are_those_of_a_plain_reference(device, method):
    rng, sizes = np.random.default_rng(0), [1, 2, 5, 31, 32, 33, 70, 300, 9, 9]
    qid = rng.permutation(np.repeat(range(len(sizes)), sizes))
    y = rng.choice([0, 0, 0, 0.5, 1, 3], len(qid)) * (qid != 8)
    y[qid == 9] = 2
    scores = rng.normal(size=len(qid)).astype(np.float32)
    found = np.array(derivatives(device, RankingLoss(Ranking[method.upper()]), scores, y=y, qid=qid))
    for query in range(len(sizes)):
        rows = np.flatnonzero(qid == query)
        rows = rows[np.argsort(-scores[rows])]
        labels, own = y[rows], scores[rows].astype(float)
        if method != "listwise":
            expected = plain_lambdas(method, labels, own)
        else:
            shares, gains = softmax(own), 2**labels - 1
            expected = np.array([shares - gains / (gains.sum() or 1), shares * (1 - shares)]) * (
                np.ptp(labels) > 0
            )
        np.testing.assert_allclose(found[:, rows], expected, rtol=1e-5, atol=1e-8)


def measured(metric, y, scores, qid, weight=None, **options):
    """Return the metric of any scores, which come as the margin of a model that has learnt nothing."""
    X = np.zeros((len(y), 1))
    model = ranker(n_estimators=1, **options).fit(X[:2], [0, 1], qid=[0, 0])
    return model.score(X, y, weight, scores, qid=qid, metric=metric)


@pytest.mark.parametrize("is_exponential", [True, False])
@pytest.mark.parametrize("k", [1, 10, None])
def test_ndcg_is_scikit_learns_with_ties_and_weights(k, is_exponential):
    X, y, qid = make_queries()
    y, scores, weight = y * 0.75, X[:, 0].round(), qid % 3 / 2
    gains = 2**y - 1 if is_exponential else y
    queries = [qid == query for query in np.unique(qid) if y[qid == query].any()]
    assert len(queries) < len(np.unique(qid))
    each = [ndcg_score([gains[rows]], [scores[rows]], k=k) if rows.sum() > 1 else 1 for rows in queries]
    expected = np.average(each, weights=[weight[rows][0] for rows in queries])
    found = measured(f"ndcg@{k}" if k else "ndcg", y, scores, qid, weight, ndcg_exp_gain=is_exponential)
    assert found == pytest.approx(expected, rel=1e-11)


def test_map_is_scikit_learns_average_precision_without_ties():
    X, y, qid = make_queries()
    queries = [qid == query for query in np.unique(qid) if y[qid == query].any()]
    expected = np.mean([average_precision_score(y[rows] > 0, X[rows, 0]) for rows in queries])
    assert measured("map", y, X[:, 0], qid) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_tied_rows_count_as_the_mean_over_all_their_orders(seed):
    rng = np.random.default_rng(seed)
    y, scores = np.append(rng.choice([0, 0, 2], 5), 1), rng.integers(seed % 3 + 1, size=6) * 1.0
    orders = [y[list(rows)] for rows in permutations(range(6)) if (np.diff(scores[list(rows)]) <= 0).all()]
    plain = {
        "map@3": lambda labels: average_precision(labels, 3),
        "mrr": lambda labels: 1 / (1 + (labels > 0).argmax()),
        "mrr@2": lambda labels: labels[:2].any() / (1 + (labels > 0).argmax()),
    }
    for metric, of_order in plain.items():
        assert measured(metric, y, scores, [0] * 6) == pytest.approx(np.mean(list(map(of_order, orders))))


def test_an_eval_set_gets_what_score_gives():
    (X, y, qid), (X_val, y_val, val_qid) = make_queries(), make_queries(seed=1)
    metrics, margin = ["ndcg@3", "map@5", "mrr"], X[:, 4]
    model = ranker(eval_metric=metrics)
    model.fit(
        X, y, None, {"a": (X_val, y_val, val_qid + 1, margin)}, margin, qid=qid, eval_qid={"a": val_qid}
    )
    for metric in metrics:
        expected = model.score(X_val, y_val, val_qid + 1, margin, qid=val_qid, metric=metric)
        assert model.evals_result_["a"][metric][-1] == pytest.approx(expected, rel=1e-12)


def test_queries_may_come_in_any_form_and_order():
    X, y, qid = make_queries()
    expected, together = fingerprint(X, y, qid=qid), np.argsort(qid, kind="stable")
    assert fingerprint(X[together], y[together], qid=qid[together]) == expected
    for form in (qid.tolist(), qid * 1.0, pd.Series(qid, dtype="category"), pl.Series(qid)):
        assert fingerprint(X, y, qid=form) == expected
    assert fingerprint(tb.Dataset(X, y, qid=qid)) == expected
    batches = [(X[rows], y[rows], None, qid[rows]) for rows in (slice(250), slice(250, None))]
    assert fingerprint(tb.Dataset.from_batches(lambda: batches)) == expected


@pytest.mark.parametrize(
    "form", ["q{}".format, int, lambda n: pd.Timestamp(2020, 1, 1) + pd.Timedelta(days=n)]
)
@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.from_pandas])
def test_a_named_column_is_the_query_and_no_feature(form, frame_of, tmp_path):
    X, y, qid = make_queries()
    features, labels = pd.DataFrame(X).add_prefix("x"), pd.Series(list(map(form, qid.tolist())))
    table = frame_of(features.assign(query=labels)[["x0", "query", "x1", "x2", "x3", "x4"]])
    model = ranker().fit(table, y, qid="query", eval_set=[(table[:300], y[:300])])
    assert model.model_.fingerprint() == fingerprint(features, y, qid=labels)
    assert np.array_equal(model.predict(table), model.predict(features))
    assert model.score(table[:300], y[:300]) == model.evals_result_["valid_0"]["ndcg@10"][-1]
    tb.Dataset(table, y, qid="query").save(tmp_path / "rows")
    opened = ranker().fit(tb.Dataset.open(tmp_path / "rows"))
    assert opened.score(table, y) == model.score(features, y, qid=labels)


def test_weights_go_by_query():
    X, y, qid = make_queries()
    by_query = np.array([query % 3 for query in dict.fromkeys(qid.tolist())])
    assert (
        fingerprint(X, y, by_query, qid=qid)
        == fingerprint(X, y, qid % 3, qid=qid)
        != fingerprint(X, y, qid=qid)
    )
    kept = qid % 2 > 0
    assert fingerprint(X, y, kept, qid=qid) == fingerprint(X[kept], y[kept], qid=qid[kept])


@pytest.mark.parametrize("loss", RANKING_LOSSES)
@pytest.mark.parametrize("is_exponential", ["auto", True])
def test_labels_may_be_large_amounts(loss, is_exponential):
    X, y, qid = make_queries()
    model = ranker(loss=loss, ndcg_exp_gain=is_exponential, n_estimators=30).fit(X, y * 777.7, qid=qid)
    assert model.ndcg_exp_gain_ is (is_exponential is True)
    assert model.score(X, y * 777.7, qid=qid) > 0.8


@pytest.mark.parametrize("loss", RANKING_LOSSES)
def test_one_query_may_have_a_hundred_thousand_rows(loss):
    X, y, _ = make_queries(100_000)
    qid = np.zeros(len(y))
    assert ranker(loss=loss, n_estimators=10).fit(X, y, qid=qid).score(X, y > 0, qid=qid) > 0.95


def test_samples_keep_queries_whole(device):
    qid = np.repeat(range(40), 10)
    X, y = np.column_stack([qid, np.arange(400) % 10]), np.arange(400) % 10 == 0
    for seed in range(4):
        options = {"subsample": 0.5, "constant_hessian": True, "random_state": seed, "device": device}
        n_sampled = ranker(n_estimators=1, **options).fit(X, y, qid=qid).model_.covers[0]
        assert n_sampled % 10 == 0
        assert 80 < n_sampled < 320


@pytest.mark.parametrize(
    "options", [{"n_bags": 1}, {"n_bags": 3, "validation_fraction": 0.2}, {"time_ordered": True}]
)
def test_folds_keep_queries_whole(options):
    X, y, qid = make_queries()
    model = tb.TallyRanker(effort="fast", crosses=False, **options).fit(X, y, qid=qid)
    is_held = ~np.isnan(model.oof_predictions_)
    assert 0 < is_held.sum() < len(y)
    assert not set(qid[is_held]) & set(qid[~is_held])
    assert model.best_score_ == pytest.approx(
        measured("ndcg@10", y[is_held], model.oof_predictions_[is_held], qid[is_held])
    )


@pytest.mark.parametrize("is_named", [False, True])
def test_searches_keep_queries_whole(is_named):
    X, y, labels = make_queries()
    table, qid = (pd.DataFrame(X).add_prefix("x").assign(q=labels), "q") if is_named else (X, labels)
    result = tb.cross_validate(ranker(), table, y, 3, qid=qid, position=np.arange(len(y)) % 3)
    for fitted, score in zip(result.estimators, result.scores, strict=True):
        rows = fitted.predict(table) == result.oof_predictions
        assert not set(labels[rows]) & set(labels[~rows])
        assert score == fitted.score(table[rows], y[rows], qid=labels[rows])
    with pytest.raises(ValueError, match="both trains on and holds out"):
        tb.cross_validate(ranker(), table, y, [(np.arange(300), np.arange(300, 600))], qid=qid)
    (alone,) = tb.fit_many(ranker(), [{}], table, y, qid=qid)
    assert alone.model_.fingerprint() == fingerprint(table, y, qid=qid)
    with sklearn.config_context(enable_metadata_routing=not is_named):
        search = GridSearchCV(ranker(), {"max_depth": [3]}, cv=GroupKFold(3), error_score="raise")
        search.fit(table, y, groups=labels, qid=qid)
    expected = tb.cross_validate(ranker(), table, y, 3, groups=labels, qid=qid).scores.mean()
    assert search.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["ndcg", "listwise"])
def test_position_bias_is_taken_out_of_simulated_clicks(loss):
    rng, n_queries = np.random.default_rng(0), 2500
    X, qid = rng.normal(size=(10 * n_queries, 3)), np.repeat(range(n_queries), 10)
    relevance = expit(2 * X[:, 0])
    shown_by = (2 * X[:, 1] + rng.normal(size=len(X))).reshape(-1, 10)  # a useless column, mostly
    position = (-shown_by).argsort().argsort().ravel()
    clicks = rng.random(len(X)) < relevance / (1 + position)
    naive, mended = (
        ranker(loss=loss, n_estimators=60).fit(X, clicks, qid=qid, position=own) for own in (None, position)
    )
    assert (
        naive.score(X, relevance, qid=qid, metric="ndcg@3")
        < 0.9
        < 0.95
        < mended.score(X, relevance, qid=qid, metric="ndcg@3")
    )
    assert mended.position_bias_[0] == 0
    assert np.corrcoef(mended.position_bias_, -np.log(1 + np.arange(10)))[0, 1] > 0.95
    assert not hasattr(naive, "position_bias_")


X, Y, QID = make_queries(60)
FRAME = pd.DataFrame(X).add_prefix("x").assign(q=QID)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"qid": None}, "qid is missing"),
        ({"qid": QID[1:]}, "qid has length 59"),
        ({"qid": np.where(QID == 1, np.nan, QID)}, "qid contains NaN"),
        ({"qid": np.arange(60)}, "no order to learn"),
        ({"qid": "q"}, "names the column 'q', but X has no column names"),
        ({"X": FRAME, "qid": "query"}, "names the column 'query', but X has 'x0'"),
        ({"X": FRAME.assign(q=[None, *"a" * 59]), "qid": "q"}, "missing value, first in row 0"),
        ({"X": FRAME[["q"]], "qid": "q"}, "no features beside 'q'"),
        ({"y": Y - 1}, "y is negative in row"),
        ({"y": Y * 0}, "no query has a relevant row"),
        ({"y": X[:, :2] ** 2}, "one label for each row"),
        ({"sample_weight": np.arange(60)}, "weights go by query"),
        ({"sample_weight": np.ones(17)}, "60 rows in 5 queries"),
        ({"groups": np.arange(60) % 2}, "groups must hold whole queries"),
        ({"position": X[:, 0] ** 2}, "position contains something other than a whole number"),
        ({"eval_set": [(X, Y)]}, r"eval_set\[0\]'s qid is missing.*eval_qid"),
        ({"eval_set": [(X, Y)], "eval_qid": QID}, "an entry for each of the 1 eval set"),
        ({"eval_qid": [QID]}, "an entry for each of the 0 eval set"),
    ],
)
def test_bad_input_is_refused_by_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        ranker().fit(**{"X": X, "y": Y, "qid": QID, **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tb.TallyRanker(objective="rank:ndcg"), r"use loss.*\n.*TallyRanker\(loss='ndcg'\)"),
        (lambda: ranker(loss="rank_xendcg").fit(X, Y, qid=QID), r"use TallyRanker\(loss='listwise'\)"),
        (lambda: tb.TallyRegressor(loss="lambdarank").fit(X, Y), r"use TallyRanker\(loss='ndcg'\)"),
        (lambda: tb.TallyRegressor(objective="survival:cox"), r"tallyboost.TallySurvival\(loss='cox'\)"),
        (lambda: tb.TallySurvival(loss="survival:aft").fit(X, Y), r"use TallySurvival.loss='lognormal'"),
        (lambda: ranker().fit(X, Y, group=[30, 30]), "group is XGBoost's name: use qid"),
        (lambda: ranker(eval_metric="rmse").fit(X, Y, qid=QID), "not a metric for ranking: use ndcg"),
        (lambda: ranker(subsample=0.5, sampling_method="gradient_based").fit(X, Y, qid=QID), "whole queries"),
        (lambda: ranker().fit(X, Y, qid=QID).score(X, Y), "score needs each row's query"),
        (lambda: ranker().fit(tb.Dataset(FRAME, Y), qid="q"), "name the qid column when you make it"),
        (lambda: tb.cross_validate(tb.TallyRegressor(), X, Y, qid=QID), "can only go to a TallyRanker"),
    ],
)
def test_other_libraries_names_and_misplaced_arguments_get_advice(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("name_of", [lambda q: 2**100 + q, lambda q: 2.0**70 * q, lambda q: (q // 5, q % 5)])
def test_huge_and_compound_ids_stay_apart_in_an_array_and_in_a_column(name_of):
    X, y, qid = make_queries()
    ids, frame = pd.Series(map(name_of, qid.tolist())), pd.DataFrame(X).add_prefix("x")
    sets = (
        tb.Dataset(X, y, qid=ids),
        tb.Dataset(X, y, qid=list(ids)),
        tb.Dataset(frame.assign(q=ids), y, qid="q"),
    )
    hashes = [own.as_examples().info.qid for own in sets]
    assert len(set(hashes[0])) == len(set(qid))
    assert np.array_equal(hashes[1:], hashes[:2])


@pytest.mark.parametrize("seed", range(5))
def test_the_hold_out_has_a_relevant_row_however_few_queries_do(seed):
    X, qid = make_queries(2000)[0], np.arange(2000) // 10
    y = (X[:, 0] > 0) & (qid < 3)
    assert ranker(early_stopping_rounds=3, random_state=seed).fit(X, y, qid=qid).best_score_ > 0.8


def test_tiny_labels_have_linear_gains():
    X, y, qid = make_queries()
    model, linear = ranker().fit(X, y * 1e-18, qid=qid), ranker(ndcg_exp_gain=False).fit(X, y, qid=qid)
    assert model.score(X, y * 1e-18, qid=qid) == pytest.approx(linear.score(X, y, qid=qid))


def test_eval_sets_leave_the_bias_out_and_the_bias_is_the_kept_rounds():
    (X, y, qid), position = make_queries(), 1 + np.arange(600) % 4
    clicks = y * (position < 3)
    model = ranker().fit(X, clicks, eval_set=[(X, clicks)], qid=qid, eval_qid=[qid], position=position)
    assert model.best_score_ == pytest.approx(model.score(X, clicks, qid=qid))
    assert np.isnan(model.position_bias_).tolist() == [True, False, False, False, False]

    sets = {"eval_set": [(X[::-1], y)], "qid": qid, "eval_qid": [qid], "position": position}
    stopped = ranker(n_estimators=50, early_stopping_rounds=5).fit(X, clicks, **sets)
    plain = ranker(n_estimators=stopped.n_estimators_).fit(X, clicks, **sets)
    assert stopped.n_estimators_ < 45
    np.testing.assert_array_equal(stopped.position_bias_, plain.position_bias_)


def test_a_datasets_queries_serve_weights_and_eval_sets():
    X, y, qid = make_queries()
    frame, weight = pd.DataFrame(X).add_prefix("x").assign(q=qid), 1.0 + np.arange(len(set(qid))) % 3
    rows = weight[pd.factorize(qid)[0]]
    dataset = tb.Dataset(frame, y, qid="q")
    assert fingerprint(dataset, sample_weight=weight) == fingerprint(dataset, sample_weight=rows)
    model = ranker().fit(dataset, eval_set=[(frame[:300], y[:300])])
    assert model.best_score_ == pytest.approx(model.score(frame[:300], y[:300]))
