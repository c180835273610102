"""The names of objectives and metrics, ours and other libraries', and what to use for each."""

_LOSSES = {
    "TallyRegressor": {
        "squared_error": "reg:squarederror reg:linear regression regression_l2 l2 mse rmse l2_root "
        "mean_squared_error root_mean_squared_error multirmse",
        "absolute_error": "reg:absoluteerror regression_l1 l1 mae mean_absolute_error",
        "huber": "reg:pseudohubererror",
        "quantile": "reg:quantileerror multiquantile",
        "poisson": "count:poisson",
        "gamma": "reg:gamma",
        "tweedie": "reg:tweedie",
        "log_loss": "reg:logistic cross_entropy xentropy crossentropy",
    },
    "TallyClassifier": {
        "log_loss": "binary:logistic multi:softprob multi:softmax binary multiclass softmax logloss "
        "multilogloss reg:logistic cross_entropy xentropy crossentropy"
    },
    "TallyRanker": {
        "ndcg": "rank:ndcg lambdarank lambdamart yetirank yetirankpairwise",
        "map": "rank:map",
        "pairwise": "rank:pairwise pairlogit pairlogitpairwise",
        "listwise": "rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart querysoftmax",
    },
    "TallySurvival": {
        "cox": "survival:cox coxph",
        "weibull": "",
        "lognormal": "survival:aft survivalaft aft",  # whose distribution is normal unless it is set
        "loglogistic": "",
    },
}
_METRICS = {
    "mse": "l2 mean_squared_error regression regression_l2",
    "rmse": "l2_root root_mean_squared_error multirmse",
    "mae": "l1 mean_absolute_error regression_l1",
    "mape": "mean_absolute_percentage_error",
    "r2": "",
    "rmsle": "msle",
    "huber": "mphe",
    "quantile": "",
    "poisson": "poisson-nloglik",
    "gamma": "gamma-nloglik gamma-deviance gamma_deviance",
    "tweedie": "tweedie-nloglik",
    "logloss": "binary_logloss binary multi_logloss multiclass cross_entropy xentropy crossentropy log_loss",
    "accuracy": "error merror binary_error multi_error",
    "auc": "roc_auc",
    "average_precision": "aucpr prauc",
    "f1": "totalf1",
    "precision": "",
    "recall": "",
    "gini": "normalizedgini",
    "mcc": "",
    "kappa": "wkappa",
}


def estimators_for(objective: object) -> dict[str, str]:
    """Return the loss that the objective of this name is, by the name of each estimator that has it."""
    name = objective.lower() if isinstance(objective, str) else None
    return {
        estimator: ours
        for estimator, losses in _LOSSES.items()
        for ours, theirs in losses.items()
        if name in (ours, *theirs.split())
    }


def estimator_for(objective: object) -> str | None:
    """Return the call that trains the objective of this name, if it is known."""
    return " or ".join(f"{kind}(loss={loss!r})" for kind, loss in estimators_for(objective).items()) or None


def metric_for(metric: object) -> object:
    """Return our name for a metric that has another library's. Any other is returned as it is."""
    name = metric.lower().partition("@")[0] if isinstance(metric, str) else None
    found = (ours for ours, theirs in _METRICS.items() if name in (ours, *theirs.split()))
    return next(found, metric) if name == "tweedie-nloglik" or "@" not in str(metric) else metric
