"""The figures of `defaults.py`: their file, their tables and their chart, all as ratios to CatBoost's."""

import json
import re
from math import log10
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.speed import chart
from benchmarks.speed.pages import TIMES
from benchmarks.speed.worker import ROOT
from benchmarks.text import format_table

ACCURACY = ROOT / "benchmarks" / "accuracy.json"
TITLES = {
    "tallyboost-fast": 'tallyboost, "fast"',
    "tallyboost": 'tallyboost, "balanced"',
    "tallyboost-best": 'tallyboost, "best"',
    "catboost": "CatBoost",
    "lightgbm": "LightGBM",
    "xgboost": "XGBoost",
}

_BLOCK = re.compile(r"(<!-- accuracy (\w+) -->\n)(?s:.*?)(<!-- end -->)")
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 775, 50, 290


class Outcome(NamedTuple):
    loss: float  # RMSE or log loss
    seconds: float


Figures = dict[str, dict[str, Outcome]]  # by table, and then by library


def read(path: Path | None) -> Figures:
    stored = json.loads(path.read_bytes()) if path and path.exists() else {}
    return {name: {library: Outcome(*own) for library, own in each.items()} for name, each in stored.items()}


def write(path: Path | None, figures: Figures) -> None:
    if path:
        lines = (f" {json.dumps(name)}: {json.dumps(figures[name])}" for name in sorted(figures))
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def untuned(figures: Figures) -> list[str]:
    """Return every third table by name. Those are kept out of all tuning of the defaults."""
    return sorted(figures)[2::3]


def ratios(figures: Figures, library: str) -> dict[str, Outcome]:
    """Return a library's figures over CatBoost's, for the tables that both have run."""
    pairs = {
        name: (own[library], own["catboost"])
        for name, own in figures.items()
        if {library, "catboost"} <= {*own}
    }
    return {
        name: Outcome(ours.loss / theirs.loss, ours.seconds / theirs.seconds)
        for name, (ours, theirs) in pairs.items()
    }


def means(outcomes: list[Outcome]) -> Outcome:
    return Outcome(*map(geometric_mean, zip(*outcomes, strict=True)))


def summary(figures: Figures) -> str:
    rows = [["library", "tables", "loss", "tables won", "worst table", "CPU time"]]
    for names, label in ((list(figures), "all"), (untuned(figures), "untuned")):
        for library in (name for name in TITLES if name != "catboost"):
            if own := [each for name, each in ratios(figures, library).items() if name in names]:
                mean, losses = means(own), [each.loss for each in own]
                won = sum(loss < 1 for loss in losses) / len(own)
                cells = [f"{mean.loss:.3f}", f"{won:.0%}", f"{max(losses):.3f}", f"{mean.seconds:.2g}{TIMES}"]
                rows.append([TITLES[library], f"{label} {len(own)}", *cells])
    return format_table(rows)


def by_table(figures: Figures) -> str:
    columns = {library: ratios(figures, library) for library in TITLES if library != "catboost"}
    rows = [
        ["table", "CatBoost's time", *(TITLES[library].removeprefix("tallyboost, ") for library in columns)]
    ]
    for name in sorted(name for name, own in figures.items() if "catboost" in own):
        cells = (
            f"{own[name].loss:.3f} in {own[name].seconds:.2g}{TIMES}" if name in own else ""
            for own in columns.values()
        )
        rows.append(
            [name + " †" * (name in untuned(figures)), f"{figures[name]['catboost'].seconds:.3g} s", *cells]
        )
    return format_table(rows)


def filled(page: str, figures: Figures) -> str:
    """Fill the blocks that start with `<!-- accuracy summary -->` or `<!-- accuracy tables -->`."""
    makers = {"summary": summary, "tables": by_table}
    return _BLOCK.sub(lambda block: f"{block[1]}\n{makers[block[2]](figures)}\n\n{block[3]}", page)


def draw(figures: Figures) -> str:
    """Draw each library's mean loss against its mean time, on a log scale."""
    points = {library: means([*own.values()]) for library in TITLES if (own := ratios(figures, library))}
    powers, losses = range(-2, 2), [hundredths / 100 for hundredths in range(90, 125, 5)]

    def place(loss: float, seconds: float) -> tuple[int, int]:
        across, up = (
            (log10(seconds) - powers[0]) / (len(powers) - 1.5),
            (loss - losses[0]) / (losses[-1] - losses[0]),
        )
        return round(_LEFT + across * (_RIGHT - _LEFT)), round(_BOTTOM - up * (_BOTTOM - _TOP))

    heading = f"Test loss at the defaults over CatBoost's, on {len(figures)} real tables (lower is better)"
    parts = [chart.text(16, 26, heading, 'font-size="16" font-weight="bold"')]
    for loss in losses:
        y = place(loss, 1)[1]
        parts.append(f'<path d="M{_LEFT} {y}H{_RIGHT}" stroke="{"#1f2328" if loss == 1 else "#d1d9e0"}"/>')
        parts.append(chart.text(_LEFT - 10, y + 4, f"{loss:.2f}", f'text-anchor="end" {chart.GREY}'))
    for seconds in (10**power for power in powers[:-1]):
        x = place(1, seconds)[0]
        parts.append(f'<path d="M{x} {_TOP}V{_BOTTOM}" stroke="#d1d9e0"/>')
        parts.append(chart.text(x, _BOTTOM + 18, f"{seconds:g}{TIMES}", f'text-anchor="middle" {chart.GREY}'))
    parts.append(
        chart.text(_RIGHT, _BOTTOM + 38, "CPU time over CatBoost's", f'text-anchor="end" {chart.GREY}')
    )
    for library, point in points.items():
        (x, y), is_ours = place(*point), library.startswith("tallyboost")
        parts.append(chart.dot(x, y + 4, chart.COLOURS.get(library, "#1f2328")))
        parts.append(chart.text(x, y + (20 if is_ours else -10), TITLES[library], 'text-anchor="middle"'))
    return chart.picture(parts, _BOTTOM + 50)
