"""What editors and type checkers see of the estimators."""

import re

import jedi
import pytest
from mypy import api

import tallyboost as tb

SCRIPT = """import tallyboost as tb
model = tb.TallyClassifier(max_depth=3, learning_rate="auto", n_estimators=9).fit([[0]], [0])
tb.TallyClassifier(max_dept=3)
tb.TallyRegressor(max_depth="deep")
model.predict_probability([[0]])
shares: str = model.predict_proba([[0]])
tb.load("model").predict_proba([[0]])
tb.fit_many(model.set_params(max_depth=4), [{}], [[0]], [0])[0].predict_proba([[0]]).mean()
"""


@pytest.mark.slow
def test_mypy_finds_a_scripts_mistakes_and_no_others(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = api.run(["-c", SCRIPT])[0]
    assert re.findall(r"<string>:(\d+): error", report) == ["3", "4", "5", "6"], report


@pytest.mark.parametrize("name", [name for name in tb.__all__ if name.startswith("Tally")])
def test_jedi_offers_the_parameters_and_methods(name, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))

    def script(text):
        return jedi.Script(
            f"import tallyboost as tb\ntb.{name}{text}", environment=jedi.InterpreterEnvironment()
        )

    (signature,) = script("(").get_signatures()
    assert {each.name for each in signature.params} == getattr(tb, name)().get_params().keys()
    assert {"predict", "shap_values", "get_params"} <= {
        each.name for each in script("().fit(X, y).").complete()
    }
