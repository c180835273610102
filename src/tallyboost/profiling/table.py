"""A report as text."""

import textwrap
from collections.abc import Sequence
from typing import Any

from tallyboost import sizes
from tallyboost.profiling import advice, depths
from tallyboost.profiling.report import COSTS

_WIDTH = 100
_COST_TITLES = ("launches", "syncs", "to GPU", "to host")


def table(report: dict[str, Any]) -> str:
    where = report["device"] + (f" ({len(report['workers'])} workers)" if report["workers"] else "")
    heading = f"{report['rounds']:,} rounds, {report['trees']:,} trees, {report['seconds']:.3f} s on {where}"
    peak, planned = report["memory"]["peak_bytes"], report["memory"]["planned_bytes"]
    memory = f"peak memory: {'not known' if peak is None else sizes.describe(peak)}"
    findings = (
        f"bottleneck: {report['bottleneck']['advice']}",
        *(note["advice"] for note in report["notes"]),
    )
    parts = (
        heading,
        _aligned(_phase_rows(report)),
        _aligned(_depth_rows(report)) if report["depths"] else "",
        f"{memory}, of {sizes.describe(planned)} planned",
        "\n".join(textwrap.fill(text, _WIDTH, subsequent_indent="  ") for text in findings),
    )
    return "\n\n".join(filter(None, parts))


def _phase_rows(report: dict[str, Any]) -> list[Sequence[str]]:
    def row(name: str, seconds: float, costs: dict[str, int] | None = None) -> list[str]:
        counts = [
            "" if costs is None else sizes.describe(costs[own]) if "bytes" in own else f"{costs[own]:,}"
            for own in (COSTS if report["cuda"] else ())
        ]
        return [name, f"{seconds:.3f}", f"{seconds / report['seconds']:.1%}", *counts]

    rows: list[Sequence[str]] = [("phase", "seconds", "share", *(_COST_TITLES if report["cuda"] else ()))]
    for phase, own in report["phases"].items():
        rows.append(row(phase, own["seconds"], own))
        if phase in advice.FUNCTIONS:
            rows += [row(f"  {name}", seconds) for name, seconds in own["steps"].items()]
    rows.append(row("unaccounted", report["unaccounted_seconds"]))
    return [*rows, row("total", report["seconds"], report["cuda"])]


def _depth_rows(report: dict[str, Any]) -> list[Sequence[str]]:
    rows = [
        (str(own["depth"]), f"{own['nodes']:,}", *(f"{own[phase]:.3f}" for phase in depths.PHASES))
        for own in report["depths"]
    ]
    return [("depth", "nodes", *depths.PHASES), *rows]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)
    return "\n".join(line.rstrip() for line in lines)
