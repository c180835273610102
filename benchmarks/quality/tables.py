"""Read a folder of real tables, split them, and score a model on the test rows."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.scoring import loss

PLAIN_TASKS = ("regression", "binary", "multiclass")
TASKS = (*PLAIN_TASKS, "multioutput", "multilabel", "poisson")
CLASS_TASKS = ("binary", "multiclass")  # `y` holds class indices


@dataclass(frozen=True)
class Table:
    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray  # floats or class indices; `(rows, outputs)` for several outputs or labels
    margin: np.ndarray | None = None  # the logarithm of the exposure, for counts
    prose: tuple[str, ...] = ()  # the columns of free text
    qid: np.ndarray | None = None  # each row's query, numbered from 0

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows(self.X.iloc[rows], self.y[rows], None if self.margin is None else self.margin[rows])


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    margin: np.ndarray | None = None


class Split(NamedTuple):
    task: str
    train: Rows
    valid: Rows
    test: Rows

    @property
    def classifies(self) -> bool:
        return self.task in (*CLASS_TASKS, "multilabel")


def load_tables(folder: str | Path, tasks: tuple[str, ...] = TASKS) -> dict[str, Table]:
    """The tables that `folder/datasets.json` lists, each read from `<name>.parquet`."""
    folder = Path(folder)
    entries = json.loads((folder / "datasets.json").read_text())
    return {name: _load(folder, name, entry) for name, entry in entries.items() if entry["task"] in tasks}


def _load(folder: Path, name: str, entry: dict[str, Any]) -> Table:
    task, targets = entry["task"], entry["target"]
    X = pd.read_parquet(folder / f"{name}.parquet")
    if task == "text_corpus":
        task = "binary" if X[targets[0]].nunique() == 2 else "multiclass"
    margin = np.log(X.pop(entry["exposure"]).to_numpy(float)) if "exposure" in entry else None
    qid = X.pop(entry["group"]).factorize()[0] if task == "ranking" else None
    target = X[targets if len(targets) > 1 else targets[0]]
    y = target.factorize(sort=True)[0] if task in CLASS_TASKS else target.to_numpy(float)
    return Table(name, task, X.drop(columns=targets), y, margin, tuple(entry.get("text", ())), qid)


def split_table(table: Table, seed: int) -> Split:
    """Split 60/20/20 into training, validation and test sets, stratified for classification."""

    def divide(rows: np.ndarray, share: float) -> list[np.ndarray]:
        classes = table.y[rows] if table.task in CLASS_TASKS else None
        return train_test_split(rows, train_size=share, stratify=classes, random_state=seed)

    train, rest = divide(np.arange(len(table.y)), 0.6)
    parts = (train, *divide(rest, 0.5))
    return Split(table.task, *map(table.take, parts))


def score(model: Any, split: Split) -> float:
    """The test loss of a fitted scikit-learn estimator, whose predictions take any `base_margin`."""
    predict = model.predict_proba if split.classifies else model.predict
    X, y, margin = split.test
    return loss(split.task, y, predict(X) if margin is None else predict(X, base_margin=margin))


def text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def with_categories(train: pd.DataFrame, *others: pd.DataFrame) -> list[pd.DataFrame]:
    """Convert text to the training rows' categories. Unseen values become missing."""
    levels = {name: sorted(train[name].dropna().unique()) for name in text_columns(train)}
    return [
        X.assign(
            **{name: X[name].astype("category").cat.set_categories(seen) for name, seen in levels.items()}
        )
        for X in (train, *others)
    ]


def with_plain_text(*frames: pd.DataFrame) -> list[pd.DataFrame]:
    """Convert categories to text without nulls, which CatBoost refuses."""
    text = text_columns(frames[0])
    return [X.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")) for X in frames]
