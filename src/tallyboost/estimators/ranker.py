"""The estimator for learning to rank, and its checks of queries and labels."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tallyboost import params
from tallyboost.callbacks.profiling.profiler import profiled
from tallyboost.data.examples import Examples, RawExamples
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.vectors import as_numbers
from tallyboost.estimators import tasks
from tallyboost.estimators.base import TallyEstimator, given_sets, with_parameters
from tallyboost.estimators.fitted import Rounds
from tallyboost.exact.communicator import Shard
from tallyboost.losses.queries import Queries
from tallyboost.losses.ranking import LARGEST_GRADE, RANKING_LOSSES, RankingLoss
from tallyboost.metrics import ranking
from tallyboost.model.container import require
from tallyboost.params import aliases
from tallyboost.training.state import TrainingState
from tallyboost.utils.lazy import is_on_cluster


@with_parameters
class TallyRanker(params.RankerParameters, TallyEstimator):
    """Gradient-boosted trees that order the rows of each query by their relevance."""

    __metadata_request__fit = {"groups": True, "qid": True, "position": True}  # noqa: RUF012
    __metadata_request__score = {"base_margin": True, "qid": True}  # noqa: RUF012

    @aliases.advising
    @profiled
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        eval_set: Any = None,
        base_margin: Any = None,
        *,
        qid: Any = None,
        eval_qid: Any = None,
        position: Any = None,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on labels of at least 0, of which the higher are the more relevant.

        `qid` has each row's query, in any order, or names a column of `X`, which is then no feature.
        `eval_qid` lists the same for each eval set, and then for `X_val`. A column's name serves them all.
        `sample_weight` is the same for a query's rows, or has an entry for each query, by its first row.
        `position` has the place at which each row was shown, or names a column. The fit then learns a bias
        for each place, which the model leaves out. `groups` must hold whole queries.
        The other arguments are those of `TallyRegressor.fit`.
        """
        validation, ranked = (X_val, y_val, sample_weight_val), (qid, eval_qid, position)
        return self._fit(
            *given_sets(self, X, y, sample_weight, eval_set, base_margin, groups, validation, *ranked)
        )

    def _task(self, train: Examples, evals: dict[str, Examples]) -> tasks.Task:
        train, evals = _checked(train), {name: _checked(examples) for name, examples in evals.items()}
        groups = train.info.groups
        if groups is not None and (row := _first_mismatch_in_query(train, groups)) is not None:
            raise ValueError(f"groups must hold whole queries, but row {row} is in another than its query")
        if _first_mismatch_in_query(train, train.target) is None:
            raise ValueError(
                "y is the same in all rows of each query, so there is no order to learn: qid must name each "
                "row's query, and not the row"
            )
        is_exponential = self.ndcg_exp_gain
        if params.is_auto(is_exponential):
            labels = train.weights().positive(train.target)
            is_exponential = all(train.shard.comm.all_gather(labels.max(initial=0) <= LARGEST_GRADE))
        loss = RankingLoss(RANKING_LOSSES[self.loss], bool(is_exponential))
        return (
            loss,
            train,
            evals,
            {"ndcg_exp_gain_": loss.has_exponential_gain, "_qid_column": train.qid_column},
        )

    def _loss_for(self, n_outputs: int) -> RankingLoss:
        return RankingLoss(RANKING_LOSSES[self.loss])

    def _keep(self, state: TrainingState) -> None:
        super()._keep(state)
        self._position_bias = state.position_bias

    @property
    def position_bias_(self) -> np.ndarray:
        """What being shown at each `position` adds to a row's score, less the most that any adds.

        It is NaN for a position that no row had.
        """
        check_is_fitted(self)
        if self._position_bias is None:
            raise AttributeError("position_bias_ is set only by a fit that was given each row's position")
        return self._position_bias - np.nanmax(self._position_bias)

    def predict(self, X: Any, base_margin: Any = None, *, iteration_range: Rounds = None) -> np.ndarray:
        """Return float64 `(rows,)`. Within a query, a higher score ranks first."""
        return self._predict("values", X, base_margin, iteration_range)

    def staged_predict(self, X: Any, base_margin: Any = None) -> Iterator[np.ndarray]:
        """Yield the scores after each round."""
        return self._predictor().staged("values", X, base_margin)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        base_margin: Any = None,
        *,
        qid: Any = None,
        metric: str = "ndcg@10",
    ) -> float:
        """Return a metric's mean over the queries that have a relevant row.

        `qid` is as in `fit`. It may be left out if the fit named a column, or `X` is a `Dataset` with one.
        """
        check_is_fitted(self)
        if not (chosen := ranking.RankMetric.named(str(metric), self.ndcg_exp_gain_)):
            raise ValueError(f"metric={metric!r} is not a metric for ranking: use {ranking.NAMES}")
        raw = RawExamples(X, MetaInfo(y, sample_weight, base_margin, qid=qid)).or_queries_in(self._qid_column)
        info = raw.info if is_on_cluster(X) else raw.read().info
        return self._score("values", partial(_measure, chosen), X, info)

    def describe_variant(self) -> dict[str, Any]:
        biases = self._position_bias
        return {
            "task": "ranking",
            "exponential_gain": self.ndcg_exp_gain_,
            "qid": self._qid_column,
            "position_bias": None if biases is None else np.ma.masked_invalid(biases).tolist(),
        }

    def restore_variant(self, stored: dict[str, Any]) -> None:
        self.ndcg_exp_gain_: bool = bool(stored["exponential_gain"])
        self._qid_column: str | None = None if stored["qid"] is None else str(stored["qid"])
        biases = self._position_bias = (
            None if (own := stored["position_bias"]) is None else np.array(own, float)
        )
        require(biases is None or (biases.ndim == 1 and biases.size), "its position bias is not a list")
        require(
            (self.model_.link, self.model_.n_outputs) == ("identity", 1), "its task does not match its link"
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.positive_only = True
        tags.target_tags.multi_output = False
        return tags


def _measure(metric: ranking.RankMetric, info: MetaInfo, scores: np.ndarray, shard: Shard) -> float:
    if info.qid is None:
        raise ValueError(
            "score needs each row's query: pass qid=. In scikit-learn's searches, give fit the name of a "
            "column as qid, or call sklearn.set_config(enable_metadata_routing=True)"
        )
    examples = _checked(Examples.without_table(info, shard))
    queries = Queries.of(info.qid, examples.target, examples.weights())
    return ranking.RankedQueries(queries, {"": metric}, np.asarray).measure(scores.astype(np.float32))[""]


def _checked(examples: Examples) -> Examples:
    """Refuse a set that is not one of queries, and give its labels as numbers. All workers take part."""
    prefix, comm = examples.prefix, examples.shard.comm
    if examples.info.qid is None:
        argument = "eval_qid, with an entry for each eval set" if prefix else "qid"
        raise ValueError(
            f"{prefix}qid is missing, and a ranker needs each row's query: pass {argument}, as an array or "
            "as the name of a column of X"
        )
    if examples.target.ndim > 1:
        raise ValueError(
            f"a ranker needs one label for each row, but {prefix}y has shape {examples.target.shape}"
        )
    y = as_numbers(examples.target, f"{prefix}y")
    if (row := examples.shard.first_row(y < 0)) is not None:
        raise ValueError(f"{prefix}y is negative in row {row}: a relevance is at least 0, which means none")
    weight = examples.info.weight
    if weight is not None and (row := _first_mismatch_in_query(examples, weight)) is not None:
        raise ValueError(
            f"a ranker's weights go by query, but {prefix}sample_weight in row {row} differs from that of "
            "another row of its query"
        )
    if not any(comm.all_gather(examples.weights().positive(y).any())):
        raise ValueError(f"{prefix}y is 0 in every row that has weight, so no query has a relevant row")
    return examples.with_info(y=y)


def _first_mismatch_in_query(examples: Examples, values: np.ndarray) -> int | None:
    """Return a row whose value is not that of all its query's rows. All workers take part."""
    qid, shard = examples.info.qid, examples.shard
    assert qid is not None
    keys, firsts, queries = np.unique(qid, return_index=True, return_inverse=True)
    all_keys, all_values = map(
        np.concatenate, zip(*shard.comm.all_gather((keys, values[firsts])), strict=True)
    )
    all_keys, chosen = np.unique(all_keys, return_index=True)
    return shard.first_row(values != all_values[chosen[all_keys.searchsorted(keys)]][queries])
