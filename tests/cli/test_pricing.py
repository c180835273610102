"""Weights, exposure and groups, the variants, and what `predict` adds to its predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

import tallyboost as tb

TRAIN = "train rows.csv --target claims --output model --n-estimators 9"
FEATURES = ["age", "=cover"]


@pytest.fixture
def rows():
    rng, n_rows = np.random.default_rng(0), 400
    rows = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "=cover": rng.choice(["full", "basic"], n_rows),
            "Years": rng.choice([0.25, 0.5, 1, 2], n_rows),
            "weight": rng.integers(0, 4, n_rows),
            "holder": [f"h{row // 4}" for row in range(n_rows)],
        }
    )
    rows["claims"] = rng.poisson(rows["Years"] * (1 + 2 * (rows["=cover"] == "full") + (rows["age"] < 30)))
    rows.to_csv("rows.csv", index=False)
    return rows


def predicted(succeeds, flags="", file="rows.csv"):
    succeeds(f"predict model {file} --output out.csv {flags}")
    return pd.read_csv("out.csv")


def test_the_model_is_pythons_and_remembers_its_exposure(succeeds, fails, rows):
    succeeds(
        f"{TRAIN} --loss poisson --exposure years --weight weight --groups holder --early-stopping-rounds 3"
    )
    X, margin = rows[FEATURES], np.log(rows["Years"])
    model = tb.TallyRegressor(n_estimators=9, loss="poisson", early_stopping_rounds=3)
    model.fit(X, rows["claims"], rows["weight"], base_margin=margin, groups=rows["holder"])
    assert tb.load("model").model_.fingerprint() == model.model_.fingerprint()
    np.testing.assert_allclose(predicted(succeeds)["prediction"], model.predict(X, margin), rtol=1e-12)
    X.assign(term=rows["Years"]).to_csv("new.csv", index=False)
    assert "pass --exposure COLUMN" in fails("predict model new.csv --output other.csv")
    assert predicted(succeeds, "--exposure term", "new.csv").equals(predicted(succeeds))
    np.testing.assert_array_equal(
        predicted(succeeds, "--no-exposure", "new.csv")["prediction"], model.predict(X)
    )


def test_a_validation_file_has_its_own_weights_and_exposure(succeeds, rows):
    rows[:100].drop(columns="holder").to_csv("valid.csv", index=False)
    succeeds(f"{TRAIN} --loss poisson --exposure years --weight weight --groups holder --valid valid.csv")
    model, valid = tb.load("model"), rows[:100]
    means = model.predict(valid[FEATURES], np.log(valid["Years"]))
    expected = mean_poisson_deviance(valid["claims"], means, sample_weight=valid["weight"])
    assert model.evals_result_["valid_0"]["poisson"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--exposure years", "pass --loss poisson or gamma or tweedie"),
        ("--loss poisson --exposure weight", "but needs an exposure above 0"),
        ("--weight claims", "--weight names the target"),
        ("--groups client", "has no column 'client'"),
        ("--interactions 2", "only with --gam"),
        ("--gam --distribution normal", "--distribution does not apply to a GAM"),
        ("--distribution normal --loss poisson", "--loss does not apply to a distribution"),
    ],
)
def test_flags_that_cannot_work_are_refused(fails, rows, flags, told):
    assert told in fails(f"{TRAIN} {flags}")


def test_a_distribution_gives_intervals_for_each_exposure(succeeds, rows):
    succeeds(f"{TRAIN} --distribution negative_binomial --exposure years --ignore weight,holder")
    found, margin = predicted(succeeds, "--interval 0.8"), np.log(rows[["Years"]].assign(size=1))
    expected = tb.load("model").predict_interval(rows[FEATURES], 0.8, margin)
    np.testing.assert_array_equal([found["lower"], found["upper"]], expected)
    assert found["upper"][rows["Years"] == 2].mean() > 3 * found["upper"][rows["Years"] == 0.25].mean()


def test_a_gam_gives_reasons_whose_names_stay_text(succeeds, fails, rows):
    succeeds(f"{TRAIN} --gam --interactions 1 --ignore weight,holder,years")
    model, found = tb.load("model"), predicted(succeeds, "--reasons 5")
    values = model.shap_values(rows[FEATURES])[:, :-1]
    assert model.interactions_ == [tuple(FEATURES)]
    assert list(found) == ["prediction", "reason_1", "shap_1", "reason_2", "shap_2"]
    first = np.abs(values).argmax(axis=1)
    assert found["reason_1"].tolist() == np.array(["age", "'=cover"])[first].tolist()
    np.testing.assert_array_equal(found["shap_1"], values[range(len(rows)), first])
    assert "trained with --distribution" in fails("predict model rows.csv --output other.csv --interval 0.9")


def test_reasons_are_for_the_predicted_class(succeeds):
    Path("rows.csv").write_text("a,idle,claims\n" + "".join(f"{i % 3},0,{'xyz'[i % 3]}\n" for i in range(90)))
    succeeds(TRAIN)
    found = predicted(succeeds, "--reasons 2")
    assert (found["shap_1"] > 0).all()
    assert found[["reason_2", "shap_2"]].isna().all(axis=None)


def test_without_a_header_the_exposure_is_not_taken_from_another_place(succeeds, fails, rows):
    rows[["claims", "Years", "age"]].to_csv("old.csv", header=False, index=False)
    rows[["Years", "age"]].to_csv("new.csv", header=False, index=False)
    succeeds("train old.csv --no-header --target column1 --exposure column2 --loss poisson --output model")
    assert "pass --exposure COLUMN" in fails("predict model new.csv --output other.csv")
    assert predicted(succeeds, "--exposure column1", "new.csv").equals(predicted(succeeds, "", "old.csv"))
