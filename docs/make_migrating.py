"""Write `migrating.md` from the table in `tallyboost/params/aliases.py`."""

from pathlib import Path

from tallyboost.params.aliases import COUNTERPARTS, LIBRARIES

INTRODUCTION = """# Coming from XGBoost, LightGBM, CatBoost or Py-Boost

tallyboost has one API: estimators such as `TallyRegressor`, with scikit-learn's `fit` and `predict`.
`tb.Dataset` corresponds to `DMatrix`, `lgb.Dataset` and `Pool`, and is optional. Passing another library's
parameters, objectives or metrics raises one error, which names each equivalent and ends with the translated
call. `make docs` generates this page.

Three [defaults](parameters.md) may surprise you: without a number for `n_estimators` the fit is
[automatic](automatic.md), each node considers a random half of the features, and text columns are categories
or free text without being listed.
"""

CALLS = """| tallyboost | XGBoost | LightGBM | CatBoost | Py-Boost |
|---|---|---|---|---|
| `tb.cross_validate` | `xgb.cv` | `lgb.cv` | `cv` | `CrossValidation` |
| `save`, `tb.load` | `save_model` | `save_model` | `save_model` | `dump` |
| `decision_function` | `output_margin` | `raw_score` | `"RawFormulaVal"` | |
| `apply` | `pred_leaf` | `pred_leaf` | `calc_leaf_indexes` | `predict_leaves` |
| `shap_values` | `pred_contribs` | `pred_contrib` | `"ShapValues"` | |
| `shap_interaction_values` | `pred_interactions` | | `"ShapInteractionValues"` | |
| `iteration_range` | `iteration_range` | `num_iteration` | `ntree_end` | `predict_staged` |
| `feature_importance` | `get_score` | `feature_importance` | `get_feature_importance` | `get_feature_importance` |
"""  # noqa: E501


def page() -> str:
    lines = [INTRODUCTION, "## Parameters\n", _row("tallyboost", *LIBRARIES, "note"), "|---" * 6 + "|"]
    order = [counterpart.ours for counterpart in COUNTERPARTS]
    for counterpart in sorted(COUNTERPARTS, key=lambda own: order.index(own.ours)):
        usual = [f"`{names[0]}`" if names else "" for names in counterpart.names]
        lines.append(_row(f"`{counterpart.ours}`" if counterpart.ours else "none", *usual, counterpart.note))
    return "\n".join([*lines, "\n## Functions and methods\n", CALLS])


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    Path(__file__).with_name("migrating.md").write_text(page(), encoding="utf-8")
