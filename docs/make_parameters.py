"""Write `parameters.md` from the declarations in `tallyboost/params`."""

from dataclasses import Field, fields
from pathlib import Path

from tallyboost import params

INTRODUCTION = """# Parameters

`TallyRegressor` and `TallyClassifier` take these keyword arguments. Names shared with XGBoost have the same
meaning. The resource parameters never change the model. `make docs` generates this page.
"""
VARIANTS = {
    params.DistributionParameters: """## Distributions

`TallyDistributionRegressor` takes the regressor's parameters except `loss`, with these changes.
""",
    params.RankerParameters: """## Ranking

`TallyRanker` takes the regressor's parameters, with these changes.
""",
    params.SurvivalParameters: """## Survival

`TallySurvival` takes the regressor's parameters, with this change.
""",
    params.GAMParameters: """## GAMs

`TallyGAMRegressor` and `TallyGAMClassifier` take the ordinary estimators' parameters, with these changes.
""",
}
HEADER = ["| name | default | accepts | meaning |", "|---|---|---|---|"]


def row(p: Field) -> str:
    return f"| `{p.name}` | `{p.default!r}` | {p.metadata['rule'].expected} | {p.metadata['doc']} |"


def page() -> str:
    declared = dict.fromkeys([*fields(params.RegressorParameters), *fields(params.ClassifierParameters)])
    lines = [INTRODUCTION]
    for group in dict.fromkeys(parameter.metadata["group"] for parameter in declared):
        lines += [f"## {group.title()}\n", *HEADER]
        lines += [*(row(p) for p in declared if p.metadata["group"] == group), ""]
    for kind, heading in VARIANTS.items():
        lines += [heading, *HEADER, *(row(p) for p in fields(kind) if p not in declared), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("parameters.md").write_text(page(), encoding="utf-8")
