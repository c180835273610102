"""Write `parameters.md` from the declarations in `tallyboost/params.py`."""

from dataclasses import Field, fields
from pathlib import Path

from tallyboost import params

INTRODUCTION = """# Parameters

`TallyRegressor` and `TallyClassifier` take these by keyword. Names shared with XGBoost keep their meaning.
The resources never change the model. `make docs` writes this page from `src/tallyboost/params.py`.
"""
VARIANTS = {
    params.DistributionParameters: """## Distributions

`TallyDistributionRegressor` takes the regressor's parameters but `loss`, with these changes.
""",
    params.GAMParameters: """## GAMs

`TallyGAMRegressor` and `TallyGAMClassifier` take the regressor's and the classifier's, with these changes.
""",
}
HEADER = ["| name | default | takes | meaning |", "|---|---|---|---|"]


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
