"""Every way in gives the same model, and every way out the same predictions."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone

import tallyboost as tb
from tallyboost.cli import main
from tallyboost.data.text import scores, vocabulary
from tests.text.tables import BLAME, PRAISE, fingerprint, make_reviews

FIXTURES = Path(__file__).parents[1] / "data" / "fixtures"
X, y = make_reviews()
NEW, NEW_Y = make_reviews(700, seed=1)


@pytest.fixture(scope="module")
def model():
    return tb.TallyRegressor(n_estimators=20, learning_rate=0.3, max_depth=3, device="cpu").fit(X, y)


def batches():
    return ((X[start : start + 170], y[start : start + 170]) for start in range(0, len(X), 170))


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, pa.table, lambda X: X.astype({"review": "category"}), lambda X: X.to_numpy()]
)
def test_every_kind_of_table_gives_one_model(model, convert):
    other = clone(model).fit(convert(X), y)
    assert fingerprint(other) == fingerprint(model)
    assert np.array_equal(other.predict(convert(NEW)), model.predict(NEW))


def test_datasets_batches_and_files_give_that_model(model, tmp_path):
    tb.Dataset(X, y).save(tmp_path / "rows")
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    opened, read = tb.Dataset.open(tmp_path / "rows"), tb.Dataset.from_files(tmp_path / "rows.csv", "y")
    for dataset in (opened, read, pickle.loads(pickle.dumps(opened)), tb.Dataset.from_batches(batches)):
        assert fingerprint(clone(model).fit(dataset)) == fingerprint(model)
        assert np.array_equal(model.predict(tb.Dataset(NEW, reference=dataset)), model.predict(NEW))
    assert np.array_equal(
        model.predict(tb.Dataset.from_files(tmp_path / "rows.csv", "y", reference=read)), model.predict(X)
    )


def stored_rows():
    row = np.arange(60)
    texts = [f"Größe {n % 7} 字{n % 3} id{n % 10}" for n in row]
    return pl.DataFrame({"text": texts, "place": np.column_stack([row % 4, row % 9])}), row % 7 + row % 9


def test_a_stored_dataset_of_text_and_lists_opens_whole():
    opened, model = tb.Dataset.open(FIXTURES / "v2_text.bins"), tb.TallyRegressor(n_estimators=3)
    assert fingerprint(clone(model).fit(opened)) == fingerprint(model.fit(*stored_rows()))
    assert model.feature_importances_.all()


def test_the_command_line_learns_words_and_predicts_as_python(model, tmp_path, capsys):
    rows, saved, predicted = (str(tmp_path / name) for name in ("rows.csv", "model", "out.parquet"))
    X.assign(y=y).to_csv(rows, index=False)
    options = ["--n-estimators", "20", "--learning-rate", "0.3", "--max-depth", "3", "--no-score"]
    assert (
        main(["train", rows, "--target", "y", "--output", saved, "--text-features", "review", *options]) == 0
    )
    assert "learned from the words of: 'review'" in capsys.readouterr().out
    assert main(["predict", saved, rows, "--output", predicted]) == 0
    assert np.array_equal(pl.read_parquet(predicted)["prediction"], model.predict(X))


def test_no_tile_or_batch_changes_a_sampled_vocabulary_or_a_score(model, monkeypatch):
    monkeypatch.setattr(vocabulary, "SAMPLE_BYTES", 20_000)
    sampled = clone(model).fit(X, y)
    assert fingerprint(sampled) != fingerprint(model)
    monkeypatch.setattr(scores, "_MATRIX_TERMS", 300)
    assert fingerprint(clone(model).fit(tb.Dataset.from_batches(batches))) == fingerprint(sampled)


@pytest.mark.cuda
def test_a_gpu_gives_that_model(model):
    on_gpu = clone(model).set_params(device="cuda", n_estimators=3).fit(X, y, eval_set=[(NEW, NEW_Y)])
    on_cpu = clone(on_gpu).set_params(device="cpu").fit(X, y, eval_set=[(NEW, NEW_Y)])
    assert fingerprint(on_gpu) == fingerprint(on_cpu)
    assert np.array_equal(on_gpu.predict(NEW), on_cpu.predict(NEW))


def test_predictions_agree_in_any_number_and_with_the_eval_set(model, tmp_path):
    expected = model.predict(NEW)
    assert np.array_equal(model.predict(NEW[:60]), expected[:60])
    assert [model.predict(row)[0] for row in NEW[47:51].to_dict("records")] == expected[47:51].tolist()
    model.save(tmp_path / "model")
    loaded = tb.load(tmp_path / "model").set_params(memory_limit="600KiB")
    assert fingerprint(loaded) == fingerprint(model)
    assert np.array_equal(loaded.predict(NEW), expected)
    history = clone(model).fit(X, y, eval_set=[(NEW, NEW_Y)]).evals_result_["valid_0"]
    assert history["mse"][-1] == pytest.approx(np.mean((expected - NEW_Y) ** 2), 1e-5)


def test_a_search_shares_no_scores_among_seeds(model):
    candidates = [{"random_state": 0}, {"random_state": 1}, {"text_features": None}]
    for fitted, options in zip(tb.fit_many(model, candidates, X, y), candidates, strict=True):
        assert fingerprint(fitted) == fingerprint(clone(model).set_params(**options).fit(X, y))


def test_a_warm_start_on_the_same_rows_is_the_unbroken_fit(model):
    half = pickle.loads(pickle.dumps(clone(model).set_params(n_estimators=8).fit(X, y)))
    assert fingerprint(half.set_params(warm_start=True, n_estimators=20).fit(X, y)) == fingerprint(model)


def test_a_warm_start_learns_new_words_and_keeps_the_old_trees(model):
    new = NEW.assign(review=NEW["review"].str.replace("good", "fine"))
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, n_estimators=60)
    with pytest.raises(ValueError, match="other words of column 'review': pass the raw table"):
        warm.fit(tb.Dataset(new, NEW_Y))
    warm.fit(new[:500], NEW_Y[:500])
    warm = pickle.loads(pickle.dumps(warm))
    assert np.array_equal(list(warm.staged_predict(X))[19], model.predict(X))
    assert warm.score(new[500:], NEW_Y[500:]) > model.score(new[500:], NEW_Y[500:]) + 0.15


def test_bins_of_other_words_are_refused(model):
    for other in (tb.Dataset(NEW), tb.Dataset(X, text_features=None)):
        with pytest.raises(ValueError, match="other bins"):
            model.predict(other)
    with pytest.raises(ValueError, match="the Dataset has column 'review' as free text, unlike"):
        clone(model).set_params(text_features=None).fit(tb.Dataset(X, y))
    with pytest.raises(ValueError, match="the model that warm_start continues has column 'review' as free"):
        pickle.loads(pickle.dumps(model)).set_params(text_features=None, warm_start=True).fit(X, y)


def test_importance_is_the_columns_and_divides_among_words(model):
    assert model.feature_importances_.argmax() == 1
    for kind in ("gain", "splits"):
        assert sum(model.word_importance("review", kind).values()) == pytest.approx(
            model.feature_importance(kind)[1]
        )
    assert set([word for word in model.word_importance(1) if word][:20]) <= {*PRAISE, *BLAME}
    assert {"score(review)", "affinity(review)"} <= set(model.trees_to_dataframe()["feature"])
    with pytest.raises(ValueError, match="no words of column 'shop'"):
        model.word_importance("shop")


def test_shap_values_are_the_columns_and_divide_among_words(model):
    values, by_word = model.shap_values(NEW), model.word_shap_values(NEW, "review")
    assert values.shape == (len(NEW), 4)
    assert np.allclose(values.sum(axis=1), model.predict(NEW), atol=1e-5)
    assert np.allclose([sum(row.values()) for row in by_word], values[:, 1])
    for words, effect in ((PRAISE, 1), (BLAME, -1)):
        parts = np.array([part for row in by_word for word, part in row.items() if word in words])
        assert np.mean(parts * effect > 0) > 0.97
        assert 0.5 < np.mean(parts * effect) < 1.2
    assert list(by_word[49]) == [""]
    assert model.word_shap_values(tb.Dataset(NEW[600:], reference=tb.Dataset(X)), 1) == by_word[600:]


def test_words_are_explained_for_one_output_at_a_time():
    model = tb.TallyClassifier(n_estimators=5).fit(X, np.searchsorted([0, 1], y))
    totals = [sum(row.values()) for row in model.word_shap_values(X[:9], "review", output=2)]
    assert np.allclose(totals, model.shap_values(X[:9])[:, 1, 2])
    with pytest.raises(ValueError, match="one of the model's 3 outputs"):
        model.word_shap_values(X[:9], "review")


def test_exports_refuse_text_by_name_unless_no_tree_reads_it(model, tmp_path):
    unread = tb.TallyRegressor(n_estimators=2, max_depth=1, colsample_bynode=1).fit(X, X["price"])
    for export in (lambda own: own.to_onnx(), lambda own: own.to_xgboost(tmp_path / "model.json")):
        with pytest.raises(ValueError, match="reads column 'review' as free text"):
            export(model)
        export(unread)
