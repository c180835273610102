"""Each library's test loss on one split. Beyond the shared settings, all keep their defaults."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from benchmarks.quality.tables import Rows, Split, score

SETTINGS = {"n_estimators": 1000, "learning_rate": 0.1, "max_depth": 6, "early_stopping_rounds": 30}


def tallyboost_loss(split: Split, **parameters: Any) -> float:
    """`parameters` override the settings, to try other defaults."""
    import tallyboost as tb

    estimator = tb.TallyRegressor if split.task == "regression" else tb.TallyClassifier
    model = estimator(**(SETTINGS | parameters))
    return score(model.fit(*split.train, eval_set=[tuple(split.valid)]), split)


def xgboost_loss(split: Split) -> float:
    import xgboost

    split = _with_categories(split)
    estimator = xgboost.XGBRegressor if split.task == "regression" else xgboost.XGBClassifier
    model = estimator(**SETTINGS, enable_categorical=True)
    return score(model.fit(*split.train, eval_set=[split.valid], verbose=False), split)


def lightgbm_loss(split: Split) -> float:
    import lightgbm

    split = _with_categories(split)
    estimator = lightgbm.LGBMRegressor if split.task == "regression" else lightgbm.LGBMClassifier
    model = estimator(**SETTINGS, verbose=-1)
    return score(model.fit(*split.train, eval_X=split.valid.X, eval_y=split.valid.y), split)


def catboost_loss(split: Split) -> float:
    import catboost

    text = _text_columns(split)
    split = _map_features(split, lambda X: X.astype(dict.fromkeys(text, object)))
    split = _map_features(split, lambda X: X.fillna(dict.fromkeys(text, "")))  # it refuses null categories
    estimator = catboost.CatBoostRegressor if split.task == "regression" else catboost.CatBoostClassifier
    model = estimator(**SETTINGS, cat_features=text, verbose=False, allow_writing_files=False)
    return score(model.fit(*split.train, eval_set=tuple(split.valid)), split)


LIBRARIES: dict[str, Callable[[Split], float]] = {
    "tallyboost": tallyboost_loss,
    "xgboost": xgboost_loss,
    "lightgbm": lightgbm_loss,
    "catboost": catboost_loss,
}


def _text_columns(split: Split) -> list[str]:
    return list(split.train.X.select_dtypes(exclude=["number", "bool"]))


def _map_features(split: Split, convert: Callable[[pd.DataFrame], pd.DataFrame]) -> Split:
    parts = (split.train, split.valid, split.test)
    return Split(split.task, *(Rows(convert(X), y) for X, y in parts))


def _with_categories(split: Split) -> Split:
    """Text as categories of the training rows' levels. Levels that those rows lack become missing."""
    levels = {name: sorted(split.train.X[name].dropna().unique()) for name in _text_columns(split)}

    def convert(X: pd.DataFrame) -> pd.DataFrame:
        columns = {name: X[name].astype("category").cat.set_categories(seen) for name, seen in levels.items()}
        return X.assign(**columns)

    return _map_features(split, convert)
