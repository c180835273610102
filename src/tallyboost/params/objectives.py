"""The names of the ranking and survival objectives, ours and other libraries', and what to use for each."""

_NAMES = {
    "TallyRanker(loss='ndcg')": "ndcg rank:ndcg lambdarank lambdamart yetirank yetirankpairwise",
    "TallyRanker(loss='map')": "map rank:map",
    "TallyRanker(loss='pairwise')": "pairwise rank:pairwise pairlogit pairlogitpairwise",
    "TallyRanker(loss='listwise')": "listwise rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart "
    "querysoftmax",
    "TallySurvival(loss='cox')": "cox survival:cox coxph",
    "TallySurvival(loss='weibull')": "weibull",
    "TallySurvival(loss='lognormal')": "lognormal",
    "TallySurvival(loss='loglogistic')": "loglogistic",
    "TallySurvival with loss='lognormal', 'loglogistic' or 'weibull'": "survival:aft survivalaft aft",
}


def estimator_for(objective: object) -> str | None:
    """Return what trains the objective of this name, if it is one for ranking or survival."""
    name = objective.lower() if isinstance(objective, str) else None
    return next((ours for ours, names in _NAMES.items() if name in names.split()), None)
