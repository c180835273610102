"""Other libraries' names for our parameters. Errors and `docs/migrating.md` are made from these tables."""

import functools
import inspect
from collections.abc import Container, Mapping
from typing import Any, NamedTuple, cast

from tallyboost.params import Parameters
from tallyboost.utils.phases import Function

LIBRARIES = ("XGBoost", "LightGBM", "CatBoost", "Py-Boost")

_THEIRS = {
    "n_estimators": "n_estimators num_boost_round num_round"
    "| num_iterations num_iteration n_iter num_tree num_trees num_rounds nrounds max_iter"
    "| iterations | ntrees",
    "n_bags": "num_parallel_tree | | |",
    "learning_rate": "eta | learning_rate shrinkage_rate | learning_rate | lr",
    "loss": "objective obj | objective application | loss_function | loss",
    "eval_metric": "eval_metric feval | metric metrics | eval_metric custom_metric custom_loss | metric",
    "early_stopping_rounds": "early_stopping_rounds | early_stopping_round early_stopping n_iter_no_change"
    "| od_wait od_type use_best_model | es",
    "random_state": "seed | seed | random_seed | seed",
    "max_depth": "max_depth | max_depth | depth | max_depth",
    "max_leaves": "max_leaves | num_leaves num_leaf max_leaf max_leaf_nodes | max_leaves |",
    "min_child_weight": "min_child_weight | min_sum_hessian_in_leaf min_sum_hessian min_hessian | |",
    "min_samples_leaf": "| min_child_samples min_data_in_leaf min_data min_data_per_leaf"
    "| min_data_in_leaf | min_data_in_leaf",
    "reg_lambda": "lambda | lambda_l2 l2_regularization | l2_leaf_reg | lambda_l2",
    "reg_alpha": "alpha | lambda_l1 l1_regularization | |",
    "min_split_loss": "gamma | min_split_gain min_gain_to_split | | min_gain_to_split",
    "max_delta_step": "max_delta_step | max_leaf_output max_tree_output | |",
    "random_thresholds": "| extra_trees | random_strength |",
    "leaf_steps": "| | leaf_estimation_iterations | gd_steps",
    "drop_rate": "rate_drop booster | drop_rate boosting_type boosting | |",
    "max_drop": "| max_drop | |",
    "monotone_constraints": "monotone_constraints | monotone_constraint monotonic_cst"
    "| monotone_constraints |",
    "max_bin": "max_bin | max_bin max_bins | border_count | max_bin",
    "categorical_features": "enable_categorical feature_types | categorical_feature cat_feature"
    "| cat_features |",
    "text_features": "| | text_features tokenizers dictionaries feature_calcers text_processing |",
    "crosses": "| | max_ctr_complexity |",
    "time_ordered": "| | has_time |",
    "subsample": "subsample | bagging_fraction sub_row bagging_freq subsample_freq | subsample | subsample",
    "sampling_method": "sampling_method | data_sample_strategy top_rate other_rate | bootstrap_type |",
    "colsample_bytree": "colsample_bytree | feature_fraction sub_feature | | colsample",
    "colsample_bynode": "colsample_bynode colsample_bylevel | feature_fraction_bynode | rsm |",
    "class_weight": "scale_pos_weight | is_unbalance | class_weights auto_class_weights |",
    "multi_strategy": "multi_strategy | | | target_splitter",
    "sketch": "| | | sketch_method multioutput_sketch",
    "sketch_size": "| | | sketch_outputs",
    "constant_hessian": "| | | use_hess",
    "warm_start": "xgb_model | init_model | init_model |",
    "base_margin": "base_margin | init_score | baseline |",
    "y": "label | label | label | y",
    "sample_weight": "weight | weight | weight | sample_weight",
    "qid": "group | group | group_id |",
    "eval_qid": "eval_group | eval_group | |",
    "ndcg_exp_gain": "ndcg_exp_gain | label_gain | |",
    "position": "lambdarank_unbiased | position | |",
    "eval_set": "evals sample_weight_eval_set base_margin_eval_set"
    "| valid_sets valid_names eval_names eval_sample_weight eval_init_score | eval_set | eval_sets",
    "callbacks": "callbacks | callbacks | save_snapshot snapshot_file | callbacks",
    "device": "device gpu_id | device_type gpu_device_id | task_type devices |",
    "n_jobs": "nthread | num_threads num_thread nthreads | thread_count |",
    "memory_limit": "| histogram_pool_size | used_ram_limit gpu_ram_part |",
    "verbose": "verbosity verbose_eval | verbosity | logging_level silent | verbose",
}
"""Each parameter's names in each of `LIBRARIES`, separated by bars. A library's usual name comes first."""
_NOTES = {
    "loss": "a name such as 'poisson', or a function; a classifier needs none",
    "early_stopping_rounds": "the model keeps its best round",
    "max_depth": "None or 0, not -1, sets no limit",
    "max_leaves": "for LightGBM's trees, add grow_policy='lossguide' and max_depth=None",
    "drop_rate": "above 0 for DART",
    "monotone_constraints": "a dict or a list, not text",
    "max_bin": "at most 255",
    "categorical_features": "only for columns of numbers; text and categorical columns need nothing",
    "subsample": "rows are drawn anew for each tree",
    "sampling_method": "'gradient_based' takes the place of GOSS and MVS",
    "colsample_bynode": "features are drawn for each node, not each level",
    "class_weight": "the classifier takes 'balanced' or a dict such as {0: 1, 1: 5}",
    "constant_hessian": "True where use_hess was False",
    "warm_start": "set it on the fitted estimator, and fit again",
    "base_margin": "an argument of fit and predict, by row",
    "y": "an argument of fit and Dataset",
    "sample_weight": "an argument of fit and Dataset",
    "qid": "an argument of TallyRanker's fit, with each row's query; from sizes, "
    "np.repeat(range(len(group)), group)",
    "eval_qid": "an argument of TallyRanker's fit, with the qid of each eval set",
    "position": "an argument of TallyRanker's fit, with the place at which each row was shown",
    "eval_set": "an argument of fit: a list, or a dict by name, of (X, y[, weight[, base_margin]])",
    "callbacks": "tallyboost.callbacks.Checkpoint makes snapshots",
    "device": "'cpu', 'cuda:1', ...",
    "memory_limit": "such as '4GiB'",
    "verbose": "a fit is silent without it",
}
_LOSS_ARGUMENTS = {
    "quantile": (
        "quantile_alpha | alpha quantile | |",
        "tallyboost.losses.Quantile(level) takes the level; 'quantile' alone is the median",
    ),
    "huber": ("huber_slope | alpha | delta |", "tallyboost.losses.Huber(delta) takes the threshold"),
    "tweedie": (
        "tweedie_variance_power | tweedie_variance_power | variance_power power |",
        "tallyboost.losses.Tweedie(power) takes the power",
    ),
}
_NOT_NEEDED = {
    "there is one histogram method": "tree_method | force_row_wise force_col_wise | |",
    "the classes are found in y": "num_class | num_class | classes_count |",
    "NaN and null are missing: replace any other marker with NaN": "missing | use_missing | nan_mode |",
    "it is fitted; base_margin adds to it": "base_score | boost_from_average | boost_from_average |",
    "categories have no settings": "max_cat_to_onehot max_cat_threshold"
    "| cat_smooth cat_l2 min_data_per_group | one_hot_max_size |",
    "feature_importance takes the kind": "importance_type | importance_type | |",
    "TallySurvival's loss names the family, and its scale is learnt": "aft_loss_distribution "
    "aft_loss_distribution_scale | | |",
    "a ranker pairs each query's top 32 rows with all others": "lambdarank_pair_method "
    "lambdarank_num_pair_per_sample | lambdarank_truncation_level | |",
    "every fit repeats, bit for bit": "| deterministic | |",
}
"""Their parameters that have no counterpart, by the reason."""


class Counterpart(NamedTuple):
    """One of our parameters, or None if we need none, with its names in other libraries."""

    ours: str | None
    theirs: str
    note: str
    loss: str = ""
    """The loss that takes the value as its argument, if any."""

    @property
    def names(self) -> list[list[str]]:
        return [names.split() for names in self.theirs.split("|")]


COUNTERPARTS = (
    *(Counterpart(ours, theirs, _NOTES.get(ours, "")) for ours, theirs in _THEIRS.items()),
    *(Counterpart("loss", theirs, note, loss) for loss, (theirs, note) in _LOSS_ARGUMENTS.items()),
    *(Counterpart(None, theirs, reason) for reason, theirs in _NOT_NEEDED.items()),
)
LOSS_NAMES = ("loss", "objective", "application", "loss_function")


def counterparts_of(name: str) -> list[Counterpart]:
    return [own for own in COUNTERPARTS if any(name in names for names in own.names)]


def is_argument_of(name: str, loss: str, objective: str) -> bool:
    """Say whether `name` belongs to our `loss`, as `objective` spells it. XGBoost's `alpha` is a penalty."""
    is_penalty = name == "alpha" and "reg:" in objective
    return not is_penalty and any(own.loss == loss for own in counterparts_of(name))


def advice(name: str, loss: str = "") -> str | None:
    """Return what to use for another library's parameter, or None if the name is ours or unknown.

    A name such as `alpha` has several meanings. All are given, unless `loss`, in any spelling, picks one.
    """
    meanings = {}
    for counterpart in COUNTERPARTS:
        ours, _, note, its_loss = counterpart
        owners = [owner for owner, names in zip(LIBRARIES, counterpart.names, strict=True) if name in names]
        if owners and name != ours:
            what = f"an argument of the {its_loss} loss" if its_loss else f"{owners[0]}'s name"
            remedy = (f"use {ours}" if ours else "leave it out") + (f" ({note})" if note else "")
            meanings[its_loss] = f"{name} is {what}: {remedy}"
    named = [own for own in meanings if own and own in loss.lower()]
    picked = [meanings[own if is_argument_of(name, own, loss) else ""] for own in named]
    return ". Or ".join(picked or map(meanings.__getitem__, sorted(meanings))) or None


def foreign_names(given: Mapping[str, Any], accepted: Container[str]) -> list[str]:
    """Return advice for each of other libraries' names among `given`."""
    foreign = [name for name in given if name not in accepted]
    loss = " ".join(str(given.get(name)) for name in LOSS_NAMES) if foreign else ""
    return [text for name in foreign if (text := advice(name, loss))]


def check(given: Mapping[str, Any], accepted: Container[str]) -> None:
    """Refuse them, all at once."""
    if found := foreign_names(given, accepted):
        raise TypeError("; ".join(found))


def advising(function: Function) -> Function:
    """Make a function refuse, with advice, other libraries' keywords and misplaced parameters of ours."""
    accepted = inspect.signature(function).parameters
    misplaced = Parameters.__dataclass_fields__.keys() - accepted.keys()

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check(keywords, accepted)
        if found := [name for name in keywords if name in misplaced]:
            raise TypeError(
                f"{function.__name__} takes no {' or '.join(found)}: "
                "give the estimator its parameters, by its constructor or set_params"
            )
        return function(*arguments, **keywords)

    return cast(Function, checked)
