"""Each library's test loss on one split. Beyond the shared settings, all keep their defaults."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.quality.tables import (
    CLASS_TASKS,
    Split,
    score,
    text_columns,
    with_categories,
    with_plain_text,
)
from benchmarks.scoring import loss

SETTINGS = {"n_estimators": 1000, "learning_rate": 0.1, "max_depth": 6, "early_stopping_rounds": 30}
CATBOOST_LOSSES = {"multioutput": "MultiRMSE", "multilabel": "MultiLogloss", "poisson": "Poisson"}


def tallyboost_loss(split: Split) -> float:
    import tallyboost as tb

    _, train, valid, _ = split
    estimator = tb.TallyClassifier if split.classifies else tb.TallyRegressor
    objective = {"loss": "poisson"} if split.task == "poisson" else {}
    model = estimator(**SETTINGS, **objective)
    model.fit(train.X, train.y, base_margin=train.margin, eval_set=[(valid.X, valid.y, None, valid.margin)])
    return score(model, split)


def xgboost_loss(split: Split) -> float:
    import xgboost

    _, train, valid, _ = split = _with_frames(split, with_categories)
    estimator = xgboost.XGBClassifier if split.classifies else xgboost.XGBRegressor
    objective = {"objective": "count:poisson"} if split.task == "poisson" else {}
    model = estimator(**SETTINGS, **objective, enable_categorical=True)
    margins = {"base_margin": train.margin, "base_margin_eval_set": [valid.margin]}
    return score(model.fit(train.X, train.y, eval_set=[(valid.X, valid.y)], verbose=False, **margins), split)


def lightgbm_loss(split: Split) -> float:
    """Several outputs or labels get one model each, which stops on its own."""
    split = _with_frames(split, with_categories)
    task, *parts = split
    if split.train.y.ndim == 1:
        return loss(task, split.test.y, _predict_with_lightgbm(split))
    columns = [
        _predict_with_lightgbm(Split(task, *(rows._replace(y=rows.y[:, output]) for rows in parts)))
        for output in range(split.train.y.shape[1])
    ]
    return loss(task, split.test.y, np.column_stack(columns))


def _predict_with_lightgbm(split: Split) -> np.ndarray:
    import lightgbm

    task, train, valid, test = split
    # Labels go to the regressor, because the classifier refuses a class that the training rows lack.
    estimator = lightgbm.LGBMClassifier if task in CLASS_TASKS else lightgbm.LGBMRegressor
    model = estimator(
        **SETTINGS, objective={"multilabel": "binary", "poisson": "poisson"}.get(task), verbose=-1
    )
    margins = {"init_score": train.margin, "eval_init_score": [valid.margin]}
    model.fit(train.X, train.y, eval_X=valid.X, eval_y=valid.y, **margins)
    prediction = model.predict_proba(test.X) if task in CLASS_TASKS else model.predict(test.X)
    return prediction if test.margin is None else prediction * np.exp(test.margin)


def catboost_loss(split: Split) -> float:
    import catboost

    text, split = text_columns(split.train.X), _with_frames(split, with_plain_text)
    task, *parts = split
    train, valid, test = (catboost.Pool(X, y, cat_features=text, baseline=margin) for X, y, margin in parts)
    estimator = catboost.CatBoostClassifier if split.classifies else catboost.CatBoostRegressor
    objective = {"loss_function": CATBOOST_LOSSES[task]} if task in CATBOOST_LOSSES else {}
    model = estimator(
        **SETTINGS, **objective, allow_const_label=True, verbose=False, allow_writing_files=False
    )
    model.fit(train, eval_set=valid)
    return loss(task, split.test.y, model.predict_proba(test) if split.classifies else model.predict(test))


LIBRARIES: dict[str, Callable[[Split], float]] = {
    "tallyboost": tallyboost_loss,
    "xgboost": xgboost_loss,
    "lightgbm": lightgbm_loss,
    "catboost": catboost_loss,
}


def _with_frames(split: Split, convert: Callable[..., list[pd.DataFrame]]) -> Split:
    parts = (split.train, split.valid, split.test)
    frames = convert(*(rows.X for rows in parts))
    return Split(split.task, *(rows._replace(X=X) for rows, X in zip(parts, frames, strict=True)))
