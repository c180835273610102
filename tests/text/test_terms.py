"""Words, vocabularies and scores, against scikit-learn; and which columns are free text."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize

import tallyboost as tb
from tallyboost.data.text import vocabulary as vocabularies
from tallyboost.data.text.words import tokenizer
from tests.text.tables import make_reviews, vocabulary_of


def quick(**options):
    return tb.TallyRegressor(n_estimators=20, learning_rate=0.3, max_depth=3, **options)


def counted(texts):
    counter = CountVectorizer(
        tokenizer=tokenizer(), token_pattern=None, ngram_range=(1, 2), min_df=5, binary=True
    )
    return counter.fit(texts.dropna().unique()), counter.transform(texts.fillna(""))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Très BIEN, café!", ["tres", "bien", ",", "cafe", "!"]),
        ("cafe\u0301 \uff21\uff22 a_1", ["cafe", "ab", "a_1"]),
        ("Ёлка\r\nzwölf", ["ёлка", "zwolf"]),
        ("很好iPhone用", ["很", "好", "iphone", "用"]),
        ("ไม่", ["ไ", "ม", "\u0e48"]),
        ("バパﾊ 좋아요", ["バ", "パ", "ハ", "좋아요"]),
        ("\U0001d401est İş Ελλάδα", ["best", "is", "ελλαδα"]),
        ("كَتَبَ नमस्ते", ["كتب", "नमस्ते"]),
        ("किताब नया।", ["किताब", "नया", "।"]),
        ("ok👍👍", ["ok", "👍", "👍"]),
    ],
)
def test_words_are_those_that_a_reader_sees(text, words):
    assert tokenizer()(text) == words


@pytest.mark.parametrize("limit", [None, "4MiB"])
def test_terms_are_those_that_scikit_learn_counts(limit):
    X, y = make_reviews()
    table = tb.Dataset(X, y, memory_limit=limit).binned
    vocabulary, documents = table.schema.columns[1].vocabulary, table.documents[1]
    counter, expected = counted(X["review"])
    assert sorted(vocabulary.spellings) == counter.get_feature_names_out().tolist()
    expected = expected[:, [counter.vocabulary_[term] for term in vocabulary.spellings]].toarray()
    found = sparse.csr_array(
        (np.ones(len(documents.terms)), documents.terms, documents.starts), expected.shape
    )
    assert np.array_equal(found.toarray(), expected)
    distinct = expected[X["review"].notna() & ~X["review"].duplicated()]
    assert np.array_equal(vocabulary.rarities, np.rint(16 * np.log1p(len(distinct) / distinct.sum(axis=0))))


def test_a_full_vocabulary_keeps_the_commonest_terms(monkeypatch):
    X, y = make_reviews()
    monkeypatch.setattr(vocabularies, "MAX_TERMS", 100)
    counter, matrix = counted(X["review"].drop_duplicates())
    rows = np.ravel(matrix.sum(axis=0))
    expected = counter.get_feature_names_out()[rows > np.sort(rows)[-101]]
    assert sorted(tb.Dataset(X, y).binned.schema.columns[1].vocabulary.spellings) == expected.tolist()


def test_a_score_is_ridge_regression_on_tf_idf():
    (X, y), weight = make_reviews(), np.arange(600) % 3 + 1.0
    model = quick().fit(X, y, weight)
    score, vocabulary = model.model_.schema.encodings[-1], vocabulary_of(model)
    counter, matrix = counted(X["review"])
    matrix = matrix[:, [counter.vocabulary_[term] for term in vocabulary.spellings]].toarray()
    ridge = Ridge(2 * weight.mean(), fit_intercept=False)
    ridge.fit(normalize(matrix * vocabulary.rarities), y - np.average(y, weights=weight), weight)
    expected = ridge.coef_ * vocabulary.rarities
    assert np.allclose(score.weights / 32767, expected / abs(expected).max(), atol=0.08)
    assert np.corrcoef(score.weights, expected)[0, 1] > 0.9999


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_default_model_learns_from_words(n_classes):
    X, y = make_reviews(1500)
    y = np.searchsorted(np.quantile(y, np.arange(1, n_classes) / n_classes), y) if n_classes else y
    kind = tb.TallyClassifier if n_classes else tb.TallyRegressor
    own, without = (
        kind(effort="fast", **options).fit(table[:1000], y[:1000]).score(table[1000:], y[1000:])
        for options, table in (({}, X), ({}, X.drop(columns="review")))
    )
    assert own > without + 0.2


def test_a_script_without_spaces_is_recognised_and_learned():
    rng = np.random.default_rng(0)
    texts = ["".join(map(chr, 0x4E00 + rng.integers(40, size=12))) for _ in range(600)]
    y = np.arange(600) % 2
    X = pd.DataFrame(
        {"text": [text + ("好评" if own else "评好") for text, own in zip(texts, y, strict=True)]}
    )
    assert tb.TallyClassifier(n_estimators=10).fit(X[:400], y[:400]).score(X[400:], y[400:]) == 1


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("options", [{}, {"time_ordered": True}])
def test_no_row_learns_its_own_target(copies, options):
    X = make_reviews(400)[0][["review"]].dropna().drop_duplicates()
    y, rows = np.random.default_rng(1).normal(size=len(X)), np.arange(len(X)).repeat(copies)
    model = tb.TallyRegressor(n_estimators=10, max_depth=1, **options).fit(X.iloc[rows], y[rows])
    assert model.feature_importance()[0] < 0.3 * len(rows)  # a score that had seen them would gain most of it


def test_the_folds_are_not_flattered():
    X, _ = make_reviews(1000)
    y = np.random.default_rng(1).normal(size=len(X))
    assert np.mean((tb.TallyRegressor(effort="fast").fit(X, y).oof_predictions_ - y) ** 2) > 0.98 * y.var()


def test_unique_texts_are_no_copies_of_each_other():
    X, y = make_reviews(900)
    X, y = X[["review"]], y > 1.5
    rows = np.flatnonzero((np.arange(600) % 20 > 1) & X["review"][:600].notna())
    rows = np.append(rows, rows[y[rows]].repeat(5))  # as oversampling leaves them
    model = tb.TallyClassifier(effort="fast").fit(X.iloc[rows], y[rows])
    assert model.best_score_ > 0.7 * log_loss(y[600:], model.predict_proba(X[600:]))


@pytest.mark.parametrize("is_repeated", [False, True])
def test_no_file_holds_a_word_of_few_rows(tmp_path, is_repeated):
    X, y = make_reviews(200)
    X.loc[:3, "review"] = [f"call wilhelmina {'' if is_repeated else n} now" for n in range(4)]
    X.loc[4:8, "review"] = [f"ask bartholomew {n}" for n in range(5)]
    y[:4] += 50
    quick(min_child_weight=1).fit(X, y).save(tmp_path / "model")
    tb.Dataset(X, y).save(tmp_path / "rows")
    for path in tmp_path.iterdir():
        assert b"bartholomew" in path.read_bytes()
        assert b"wilhelmina" not in path.read_bytes()


def test_texts_without_a_common_word_are_stored_as_hashes(tmp_path):
    numbers = np.arange(600) % 200
    X = pd.DataFrame({"name": [f"first{n} middle{n} last{n}" for n in numbers]})
    (model := quick().fit(X, numbers % 7)).save(tmp_path / "model")
    assert model.score(X, numbers % 7) > 0.5
    assert b"middle" not in (tmp_path / "model").read_bytes()


@pytest.mark.parametrize("make", [lambda X, y, **limit: quick(**limit).fit(X, y), tb.Dataset])
def test_rare_words_keep_to_a_limit_or_are_refused_before_they_pass_it(make):
    ids = np.random.default_rng(0).integers(2**32, size=(3000, 60)).tolist()
    X, y = pd.DataFrame({"log": ["the line is " + " ".join(map(hex, own)) for own in ids]}), np.arange(3000)
    make(X[:200], y[:200])
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"free text of column 'log' needs .* text_features=None"):
            make(X, y, memory_limit="8MiB")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
        make(X, y, memory_limit="20MiB")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_rows_without_weight_have_no_say():
    X, y = make_reviews()
    counts = np.arange(600) % 3 > 0
    weighted, fewer = quick().fit(X, y, counts), quick().fit(X[counts], y[counts])
    assert np.array_equal(weighted.predict(X), fewer.predict(X))


def test_only_prose_is_recognised():
    (X, y), numbers = make_reviews(), np.arange(600)
    X["id"], X["name"] = [f"u{n}" for n in numbers], [f"first{n % 40} last{n % 31}" for n in numbers]
    X["answer"], X["listed"] = X["review"][numbers % 10].to_numpy(), X["review"]
    X["job"], X["typed"] = [f"head of unit {n % 50}" for n in numbers], X["review"].astype("category")

    def found(**options):
        return X.columns[list(quick(**options).fit(X, y).model_.schema.vocabularies)].tolist()

    assert found(categorical_features=["listed"]) == ["review", "typed"]
    assert found(text_features=["job", 4]) == ["name", "job"]
    assert found(text_features=None) == found(text_features=[]) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text_features": ["price"]}, "text_features lists column 'price', which holds numbers"),
        ({"text_features": ["absent"]}, "text_features names 'absent', which is not a column"),
        ({"text_features": "review"}, "text_features='review' is not valid"),
        ({"text_features": [1], "categorical_features": [1]}, "both list column 'review'"),
        ({"monotone_constraints": {"review": 1}}, "free text has no order"),
    ],
)
def test_parameters_that_cannot_hold_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(*make_reviews(200))


def test_numbers_are_no_free_text():
    (X, y), matrix = make_reviews(200), sparse.eye_array(200).tocsr()
    with pytest.raises(ValueError, match="text_features lists column 0"):
        quick(text_features=[0]).fit(matrix, y)
    with pytest.raises(ValueError, match="'review' held text in training, but now holds numbers"):
        quick().fit(X, y).predict(X.assign(review=1.5))


def test_a_gam_takes_text_for_categories():
    X, y = make_reviews(200)
    assert not tb.TallyGAMRegressor(n_estimators=5).fit(X, y).model_.schema.vocabularies
    with pytest.raises(ValueError, match="no shape function"):
        tb.TallyGAMRegressor(text_features=["review"]).fit(X, y)


def test_a_tiny_table_or_a_constant_target_trains():
    X, y = make_reviews(200)
    assert len(vocabulary_of(quick(text_features=["review"]).fit(X[:4], y[:4]))) == 0
    assert np.allclose(quick().fit(X, np.full(200, 3.0)).predict(X), 3)
