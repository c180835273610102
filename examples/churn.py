"""From a raw CSV file to a tuned, explained and deployed model. `docs/guide.md` walks through it.

It needs pandas, ONNX Runtime and the extras `plot` and `onnx`, and writes its files to the current folder.
"""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from sklearn.model_selection import ParameterGrid

import tallyboost as tb


def write_customers(path, n_rows, seed):
    """Make up some customers, and save them as a German spreadsheet would."""
    rng = np.random.default_rng(seed)
    plan = rng.choice(["basic", "family", "plus", "student"], n_rows)
    fee, rating = rng.gamma(9, 5, n_rows).round(2), rng.choice([1, 2, 3, 4, 5, np.nan], n_rows)
    risk = (fee - 45) / 12 + 2 * np.isin(plan, ["basic", "student"]) - np.nan_to_num(rating, nan=1) * 0.7
    leaves = np.where(risk + rng.logistic(size=n_rows) > 0, "yes", "no")
    city = rng.choice(["Köln", "München", "Zürich"], n_rows)
    table = pd.DataFrame({"plan": plan, "city": city, "fee": fee, "rating": rating, "Leaves": leaves})
    with open(path, "w", encoding="cp1252", newline="") as file:
        file.write("Customers\r\n\r\n")
        table.to_csv(file, sep=";", decimal=",", na_rep="NA", index=False, lineterminator="\r\n")


for seed, (name, n_rows) in enumerate({"train.csv": 6000, "valid.csv": 2000, "test.csv": 2000}.items()):
    write_customers(name, n_rows, seed)

# Read
train = tb.Dataset.from_files("train.csv", target="leaves")
valid = tb.Dataset.from_files("valid.csv", target="leaves", reference=train)
test = tb.Dataset.from_files("test.csv", target="leaves", reference=train)

# Tune
template = tb.TallyClassifier(n_estimators=2000, learning_rate=0.2, early_stopping_rounds=20)
grid = ParameterGrid({"max_depth": [2, 4, 6], "min_child_weight": [1, 20]})
candidates = tb.fit_many(template, grid, train, eval_set=[valid])
model = min(candidates, key=lambda each: min(each.evals_result_["valid_0"]["logloss"]))

# Train
checkpoint = tb.callbacks.Checkpoint("churn.checkpoint", every=100)
model.set_params(learning_rate=0.05, eval_metric=["logloss", "auc"], callbacks=[checkpoint])
model.fit(train, eval_set={"test": test, "valid": valid})
auc = model.evals_result_["test"]["auc"][model.best_iteration_]
print(f"{model.n_estimators_} trees of depth {model.max_depth} on {model.device_}: test AUC {auc:.3f}")

# Explain
customer = pd.DataFrame({"plan": ["student"], "city": ["Köln"], "fee": [80.5], "rating": [np.nan]})
reasons = pd.Series(model.shap_values(customer)[0], [*model.feature_names_in_, "bias"])
print(f"This customer leaves with probability {model.predict_proba(customer)[0, 1]:.2f}:\n{reasons}")
tb.plot_importance(model).figure.savefig("importance.png")

# Ship
model.save("churn.tally")
model.to_xgboost("churn.json", recode=False)
onnx.save(model.to_onnx(), "churn.onnx")
inputs = {name: customer[[name]].to_numpy() for name in ("plan", "city")}
inputs |= {name: customer[[name]].to_numpy(np.float32) for name in ("fee", "rating")}
label, probabilities = onnxruntime.InferenceSession("churn.onnx").run(None, inputs)
print(f"ONNX Runtime says {label[0]!r}, with probability {probabilities[0, 1]:.2f}")
