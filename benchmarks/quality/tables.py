"""Read a folder of real tables, split them, and score a model on the test rows."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.scoring import loss

TASKS = ("regression", "binary", "multiclass")


@dataclass(frozen=True)
class Table:
    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray  # floats, or class indices


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray


class Split(NamedTuple):
    task: str
    train: Rows
    valid: Rows
    test: Rows


def load_tables(folder: str | Path) -> dict[str, Table]:
    """The single-target tables that `folder/datasets.json` lists, each read from `<name>.parquet`."""
    folder = Path(folder)
    tables = {}
    for name, entry in json.loads((folder / "datasets.json").read_text()).items():
        if entry["task"] in TASKS:
            X = pd.read_parquet(folder / f"{name}.parquet")
            target = X.pop(entry["target"][0])
            y = target.to_numpy(float) if entry["task"] == "regression" else target.factorize(sort=True)[0]
            tables[name] = Table(name, entry["task"], X, y)
    return tables


def split_table(table: Table, seed: int) -> Split:
    """60% to train on, 20% to stop on and 20% to test on, stratified for classes."""

    def divide(rows: np.ndarray, share: float) -> list[np.ndarray]:
        classes = None if table.task == "regression" else table.y[rows]
        return train_test_split(rows, train_size=share, stratify=classes, random_state=seed)

    train, rest = divide(np.arange(len(table.y)), 0.6)
    parts = (train, *divide(rest, 0.5))
    return Split(table.task, *(Rows(table.X.iloc[rows], table.y[rows]) for rows in parts))


def score(model: Any, split: Split) -> float:
    """The test loss of a fitted scikit-learn estimator."""
    predict = model.predict if split.task == "regression" else model.predict_proba
    return loss(split.task, split.test.y, predict(split.test.X))
