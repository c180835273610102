"""A workload's results as tables for a terminal."""

from benchmarks.speed.results import Entry
from benchmarks.speed.targets import Verdict
from benchmarks.text import format_number, format_table


def figures(entry: Entry) -> str:
    rows = [["contender", "seconds", "spread", "over the first", "held-out loss", "peak MiB", "bytes a cell"]]
    notes = []
    for name, each in entry.figures.items():
        if each.not_run:
            notes.append(f"{name} not run: {each.not_run}")
            continue
        if each.capped_at:
            notes.append(f"{name}'s time is estimated from {each.capped_at} rounds")
        if each.leaves_per_tree:
            notes.append(f"{name}'s model has {each.leaves_per_tree:.1f} leaves a tree")
        peak = each.peak_bytes and each.peak_bytes / 2**20
        values = (each.seconds, each.spread, each.time_ratio, each.loss, peak, each.bytes_per_cell)
        rows.append([name, *map(format_number, values, (".4g", ".1%", ".3f", ".6g", ",.1f", ".2f"))])
    return "\n".join([format_table(rows), *notes] if len(rows) > 1 else notes)


def verdicts(entries: list[Entry]) -> str:
    rows = [[entry.label, *verdict] for entry in entries for verdict in entry.verdicts]
    return format_table([["workload", *Verdict._fields], *rows]) if rows else ""
