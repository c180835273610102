"""Fits of many kinds, each measured from outside. `test_memory.py` runs this in a process of its own."""

import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import sparse

import tallyboost as tb
from tests.resident import growth


@dataclass
class Case:
    n_rows: int
    n_columns: int
    parameters: dict = field(default_factory=dict)
    n_outputs: int = 1
    n_classes: int = 0
    eval_rows: tuple = ()
    form: str = "plain"
    """Or what makes the data special, so that `plan_memory` cannot know of it."""

    def estimator(self, **more):
        kind = tb.TallyClassifier if self.n_classes else tb.TallyRegressor
        kind = {"queries": tb.TallyRanker, "times": tb.TallySurvival}.get(self.form, kind)
        return kind(n_estimators=2, device="cpu", n_jobs=2).set_params(**self.parameters | more)

    def arguments(self, n_rows=None, folder=None):
        sets = [self._rows(min(size, n_rows or size)) for size in (self.n_rows, *self.eval_rows)]
        (X, y), arguments = sets[0], {"eval_set": sets[1:]}
        if self.form == "weighted":
            arguments |= {"sample_weight": abs(X[:, 1]).astype(float), "base_margin": X[:, 2].astype(float)}
        elif self.form == "frame":
            import pandas as pd

            X = pd.DataFrame(X.astype(float)).rename(columns=str)
            X["0"], X["1"] = (X["0"] * 200).astype(int).astype(str), (X["1"] > 0).astype("category")
        elif self.form == "text":
            import pandas as pd

            words = np.random.default_rng(0).zipf(1.3, (len(X), 30)) % 100_000
            X = pd.DataFrame(X).assign(text=[" ".join(map(str, own)) + " end" for own in words.tolist()])
        elif self.form == "targets":
            import pandas as pd

            y = pd.DataFrame(y).astype("Float64")
        elif self.form == "queries":
            qid, *eval_qid = (np.arange(len(own)) // 20 for _, own in sets)
            arguments |= {"qid": qid, "eval_qid": eval_qid, "position": np.arange(len(y)) % 20}
        elif self.form == "file":
            path = Path(folder) / f"{len(X)}.bins"
            tb.Dataset(X, y, device="cpu").save(path)
            X, y = tb.Dataset.open(path), None
        return {"X": X, "y": y, **arguments}

    def _rows(self, n_rows):
        rng = np.random.default_rng(n_rows)
        if self.form in ("csr", "csc"):
            X = sparse.random_array(
                (n_rows, self.n_columns), density=30 / self.n_columns, format=self.form, rng=rng
            )
            X.data = X.data.round(1)
            return X, X @ rng.normal(size=self.n_columns)
        X = rng.random((n_rows, self.n_columns), np.float32) - np.float32(0.5)
        y = X[:, :4] @ rng.random((4, self.n_outputs), np.float32) * (self.form != "constant")
        y += rng.random(y.shape, np.float32) * (self.form != "constant")
        y = y if self.n_outputs > 1 else y[:, 0]
        if self.form in ("queries", "times"):
            return X, abs(y) if self.form == "queries" else np.rec.fromarrays([X[:, 3] > -0.4, np.exp(y)])
        return X, (abs(y) * 20).astype(int) % self.n_classes if self.n_classes else y


_SMALL = {"max_depth": 8, "memory_limit": "4MiB"}
SMALL = {
    "small": Case(4096, 64, _SMALL, eval_rows=(4096,)),
    "small, sampled": Case(4096, 64, _SMALL | {"subsample": 0.5, "colsample_bytree": 0.5}, eval_rows=(1024,)),
    "small, no split": Case(4096, 64, _SMALL, eval_rows=(4096,), form="constant"),
}
_AUTOMATIC = {"n_estimators": "auto", "effort": "fast", "learning_rate": 0.7}
_ONE = {"n_estimators": 1, "memory_limit": "256MiB"}
LARGE = {
    "dense": Case(1_000_000, 96, {"max_depth": 8}),
    "narrow": Case(4_000_000, 4),
    "deep": Case(200_000, 100, _ONE | {"max_depth": 16}),
    "unsketched": Case(20_000, 100, _ONE | {"max_depth": 7, "sketch": None}, 50),
    "blocks": Case(2000, 400, {"max_depth": 2, "sketch": None, "memory_limit": "120MB"}, 50),
    "paged": Case(1_000_000, 100, {"max_depth": 4, "memory_limit": "64MiB"}, eval_rows=(200_000,)),
    "paged file": Case(
        1_000_000, 100, {"max_depth": 4, "colsample_bytree": 0.5, "memory_limit": "64MiB"}, form="file"
    ),
    "outputs": Case(
        50_000,
        8,
        {"eval_metric": ["r2", "mae"], "loss": "poisson"},
        200,
        eval_rows=(20_000, 9000),
        form="constant",
    ),
    "classes": Case(1_000_000, 8, {"eval_metric": ["logloss", "f1"]}, n_classes=9, eval_rows=(500_000,)),
    "ranking": Case(2_000_000, 8, {"eval_metric": "auc"}, n_classes=2, eval_rows=(2_000_000,)),
    "held out": Case(2_500_000, 16, {"early_stopping_rounds": 5, "class_weight": "balanced"}, n_classes=2),
    "weighted": Case(
        2_500_000,
        16,
        {"n_jobs": 16, "loss": "huber", "subsample": 0.3, "sampling_method": "gradient_based"},
        form="weighted",
    ),
    "own loss": Case(2_000_000, 16, {"loss": lambda y, score: (score, 1.0), "colsample_bytree": 0.5}),
    "frame": Case(1_500_000, 40, form="frame"),
    "wide": Case(2000, 5000, {"max_depth": 4, "n_jobs": 8, "memory_limit": "110MiB"}),
    "deep outputs": Case(200_000, 10, _ONE | {"max_depth": 12}, 50),
    "deep quantiles": Case(1_000_000, 8, _ONE | {"max_depth": 14, "loss": "absolute_error"}),
    "automatic": Case(60_000, 12, _AUTOMATIC, n_classes=2),
    "automatic frame": Case(50_000, 12, _AUTOMATIC | {"memory_limit": "64MiB"}, form="frame"),
    "automatic and large": Case(1_000_000, 8, _AUTOMATIC),
    "queries": Case(1_000_000, 8, {"eval_metric": ["ndcg@10", "mrr"]}, eval_rows=(500_000,), form="queries"),
    "automatic queries": Case(40_000, 8, _AUTOMATIC, form="queries"),
    "risk sets": Case(1_000_000, 8, eval_rows=(300_000,), form="times"),
    "failure times": Case(
        1_000_000,
        8,
        {"loss": "weibull", "eval_metric": ["nll", "concordance"]},
        eval_rows=(300_000,),
        form="times",
    ),
    "automatic times": Case(40_000, 8, _AUTOMATIC, form="times"),
    "sparse": Case(300_000, 20_000, eval_rows=(100_000,), form="csr"),
    "sparse, limited": Case(
        200_000, 20_000, {"early_stopping_rounds": 2, "memory_limit": "250MB"}, form="csc"
    ),
    "sparse and wide": Case(50_000, 1_000_000, {"max_depth": 3}, form="csr"),
    "automatic and sparse": Case(20_000, 1000, _AUTOMATIC, form="csr"),
    "text": Case(100_000, 8, {"memory_limit": "128MiB"}, form="text"),
    "frame of targets": Case(300_000, 8, n_outputs=20, form="targets"),
}


def measure(case, folder):
    case.estimator(memory_limit=None).fit(**case.arguments(3000, folder))
    if case.form in ("csr", "csc"):  # so few rows had sorted entries, and these have histograms
        narrow = Case(3000, 1000, {"max_bin": 2}, form="csr")
        narrow.estimator().fit(**narrow.arguments(folder=folder))
    model, arguments = case.estimator(), case.arguments(folder=folder)
    peak, left = growth(lambda: model.fit(**arguments))
    planned = case.form in ("plain", "constant") and case.estimator().plan_memory(
        case.n_rows, case.n_columns, case.n_classes or case.n_outputs, case.eval_rows
    )
    memory = model.memory_
    return {
        "peak": peak,
        "left": left,
        "total": memory.total,
        "planned": planned and planned.total,
        "model": model.model_.nodes.nbytes,
        "cuts": sum(column.cuts.nbytes for column in model.model_.schema.columns),
        "counted": memory.peak,
        "schedule": memory.schedule,
    }


if __name__ == "__main__":
    cases = SMALL | LARGE
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps({name: measure(cases[name], temporary) for name in sys.argv[1:] or cases}))
