"""Each library's test loss and CPU time on one thread, when it is given no parameters."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.quality import accuracy
from benchmarks.quality.accuracy import Figures, Outcome
from benchmarks.quality.tables import CLASS_TASKS, Table, text_columns, with_categories, with_plain_text
from benchmarks.scoring import loss

SMALL_TABLE = 3_500
"""Tables with fewer rows are split three times, as one test set is noisy."""

_WARM_UP_ROWS = 300
_MANY_MEANS = 50  # text columns times classes, from which CatBoost's defaults take hours


def measure(library: str, table: Table, n_splits: int) -> Outcome:
    """Return the means over a table's splits, which train on 75% of the rows and test on the rest."""
    X, outcomes = _plain_columns(table), []
    classes = table.y if table.task in CLASS_TASKS else None
    for seed in range(n_splits):
        train, test = train_test_split(np.arange(len(X)), test_size=0.25, stratify=classes, random_state=seed)
        model, X_train, X_test = LIBRARIES[library](table, X.iloc[train], X.iloc[test])
        start = time.process_time()
        model.fit(X_train, table.y[train])
        seconds = time.process_time() - start
        predict = model.predict if classes is None else model.predict_proba
        value = loss(table.task, table.y[test], predict(X_test))
        outcomes.append((value**0.5 if classes is None else value, seconds))
    return Outcome(*np.mean(outcomes, axis=0).tolist())


def collect(tables: Iterable[Table], libraries: Sequence[str], path: Path | None) -> Figures:
    """Return the figures of the file at `path`, after adding any that it lacks and renewing tallyboost's."""
    figures, warmed_up = accuracy.read(path), set()
    for table in tables:
        known = figures.setdefault(table.name, {})
        for library in libraries:
            if library in known and not library.startswith("tallyboost"):
                continue
            try:
                if (key := (library.partition("-")[0], table.task)) not in warmed_up:
                    measure(library, _few_rows(table), 1)
                    warmed_up.add(key)
                known[library] = measure(library, table, 3 if len(table.y) < SMALL_TABLE else 1)
            except ImportError as error:
                print(f"{table.name}: {library} not run: {error}", flush=True)
                continue
            print(
                f"{table.name}: {library}: {known[library].loss:.5g} in {known[library].seconds:.3g} s",
                flush=True,
            )
            accuracy.write(path, figures)
    return figures


def _plain_columns(table: Table) -> pd.DataFrame:
    """Return the table with its dates, and any exposure, as numbers."""
    dates = {name: column.dt.tz_localize(None) for name, column in table.X.select_dtypes("datetime").items()}
    days = {name: (column - pd.Timestamp(0)) / pd.Timedelta(days=1) for name, column in dates.items()}
    return table.X.assign(**days, **({} if table.margin is None else {"exposure": np.exp(table.margin)}))


def _few_rows(table: Table) -> Table:
    """Return a warm-up, which imports a library and has tallyboost compile its kernels."""
    X = table.X[:_WARM_UP_ROWS]
    return replace(table, X=X, y=np.arange(len(X)) % min(len(np.unique(table.y)), 3), margin=None)


def _tallyboost(table: Table, *frames: pd.DataFrame, **options: Any) -> tuple[Any, ...]:
    import tallyboost as tb

    estimator = tb.TallyClassifier if table.task in CLASS_TASKS else tb.TallyRegressor
    return estimator(n_jobs=1, device="cpu", **options), *frames


def _xgboost(table: Table, *frames: pd.DataFrame) -> tuple[Any, ...]:
    import xgboost

    estimator = xgboost.XGBClassifier if table.task in CLASS_TASKS else xgboost.XGBRegressor
    return estimator(n_jobs=1, enable_categorical=True), *with_categories(*frames)


def _lightgbm(table: Table, *frames: pd.DataFrame) -> tuple[Any, ...]:
    import lightgbm

    estimator = lightgbm.LGBMClassifier if table.task in CLASS_TASKS else lightgbm.LGBMRegressor
    numbered = (
        X.set_axis(range(X.shape[1]), axis=1) for X in with_categories(*frames)
    )  # it refuses some names
    return estimator(n_jobs=1, verbose=-1), *numbered


def _catboost(table: Table, *frames: pd.DataFrame) -> tuple[Any, ...]:
    import catboost

    estimator = catboost.CatBoostClassifier if table.task in CLASS_TASKS else catboost.CatBoostRegressor
    text = [name for name in text_columns(frames[0]) if name not in table.prose]
    options = {"thread_count": 1, "verbose": False, "text_features": list(table.prose) or None}
    if table.task == "multiclass" and len(text) * len(np.unique(table.y)) >= _MANY_MEANS:
        options["one_hot_max_size"] = 10
    return estimator(cat_features=text, allow_writing_files=False, **options), *with_plain_text(*frames)


LIBRARIES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "tallyboost-fast": partial(_tallyboost, effort="fast"),
    "tallyboost": _tallyboost,
    "tallyboost-best": partial(_tallyboost, effort="best"),
    "xgboost": _xgboost,
    "lightgbm": _lightgbm,
    "catboost": _catboost,
}
"""Each returns an unfitted estimator, and the frames as it takes them."""
