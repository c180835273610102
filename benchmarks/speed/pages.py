"""The docs' tables, from the results file.

A page asks for one with a comment such as `<!-- speed cpu dense binary -->`: a kind from `TABLES`, a device
or `all`, and workloads. `NAME:CASE` picks one case, with hyphens for spaces, and `NAME:` the plain one.
Whatever stands between that and `<!-- end -->` is replaced.
"""

import re
from collections.abc import Callable

from benchmarks.speed.measurement import Measurement
from benchmarks.speed.results import Entry, Run
from benchmarks.text import format_number, format_table

LIBRARIES = {
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "py-boost": "Py-Boost",
    "sketchboost": "SketchBoost",
}
_OTHER_TITLES = {"lightgbm-goss": "LightGBM, GOSS", "scikit-learn-import": "`import sklearn.ensemble`"}
TIMES = "\N{MULTIPLICATION SIGN}"
_OTHER_RUN = "† From another run, relative to tallyboost's time in that run."
_ESTIMATE = "‡ Extrapolated from a few rounds."

Rows = list[list[str]]


def title(contender: str) -> str:
    """`lightgbm-quantized` becomes "LightGBM, quantized"."""
    if own := (LIBRARIES | _OTHER_TITLES).get(contender):
        return own
    library, _, mode = contender.partition("-")
    return ", ".join(filter(None, [LIBRARIES.get(library, library), mode.replace("-", " ")]))


def machine(run: Run) -> str:
    hardware = run.hardware
    return hardware.get("gpu") or f"{run.threads} threads of {hardware['cpu']}"


class Notes:
    """Marks each figure with where it comes from, and says so under the table."""

    def __init__(self) -> None:
        self._sources: dict[str, set[str]] = {}  # the date and the machine, to the peers' versions
        self._legend: set[str] = set()

    def mark(self, text: str, entry: Entry, contender: str) -> str:
        run = entry.run_of(contender)
        source = ", ".join(filter(None, [run.date, machine(run), run.note]))
        versions = self._sources.setdefault(source, set())
        library = "py-boost" if contender in ("py-boost", "sketchboost") else contender.partition("-")[0]
        if library in LIBRARIES and (version := run.versions.get(library.replace("-", "_"))):
            versions.add(f"{LIBRARIES[library]} {version}")
        number = list(self._sources).index(source)
        applies = {_OTHER_RUN: run is not entry.runs[0], _ESTIMATE: run.contenders[contender].capped_at}
        notes = [note for note in applies if applies[note]]
        self._legend.update(notes)
        return " ".join([text + (f"<sup>{number}</sup>" if number else ""), *(note[0] for note in notes)])

    def __str__(self) -> str:
        lines = [
            f"{f'<sup>{number}</sup>' if number else 'Measured'} {'; '.join([source, *sorted(versions)])}."
            for number, (source, versions) in enumerate(self._sources.items())
        ]
        return "\n".join([*lines, *sorted(self._legend)])


def speed(entries: list[Entry], notes: Notes) -> Rows:
    """A row for each workload, with each other contender's time as a multiple of ours."""
    others = list(dict.fromkeys(name for entry in entries for name in _ran(entry) if name != "tallyboost"))
    order = [*LIBRARIES, *others]
    others.sort(key=order.index)
    rows = [["workload", "tallyboost", "spread", *map(title, others), "our loss over the best other's"]]
    for entry in entries:
        ran = _ran(entry)
        ours = [notes.mark(_seconds(ran["tallyboost"]), entry, "tallyboost"), _spread(ran["tallyboost"])]
        ratios = [notes.mark(_ratio(ran[name]), entry, name) if name in ran else "" for name in others]
        gap = next((each.value for each in entry.verdicts if each.check.startswith("loss")), "")
        rows.append([_workload(entry), *ours, *ratios, gap])
    return rows


def contenders(entries: list[Entry], notes: Notes) -> Rows:
    """A row for each contender."""
    rows = [["workload", "contender", "time", "spread", "time over the first's", "test loss"]]
    for entry in entries:
        for index, (name, each) in enumerate(_ran(entry).items()):
            figures = [_seconds(each), _spread(each), _ratio(each), format_number(each.loss, ".3g")]
            rows.append(["" if index else _workload(entry), notes.mark(title(name), entry, name), *figures])
    return rows


def memory(entries: list[Entry], notes: Notes) -> Rows:
    """A row for each contender whose peak is known."""
    rows = [["workload", "contender", "MiB", "bytes per cell"]]
    for entry in entries:
        known = {name: each for name, each in _ran(entry).items() if each.peak_bytes is not None}
        for index, (name, each) in enumerate(known.items()):
            figures = [f"{each.peak_bytes / 2**20:,.0f}", f"{each.bytes_per_cell:.2f}"]
            rows.append(["" if index else _workload(entry), notes.mark(title(name), entry, name), *figures])
    return rows


def missed(entries: list[Entry], _: Notes) -> Rows:
    """A row for each workload that misses a target. Other tables have the figures and their sources."""
    rows = [["workload", "device", "missed targets"]]
    for entry in entries:
        if misses := [f"{each.check} {each.target}" for each in entry.verdicts if each.status == "missed"]:
            rows.append([_label(entry), entry.device, re.sub(r"x\b", TIMES, "; ".join(misses))])
    return rows


TABLES: dict[str, Callable[[list[Entry], Notes], Rows]] = {
    table.__name__: table for table in (speed, contenders, memory, missed)
}
_BLOCK = re.compile(rf"(<!-- ({'|'.join(TABLES)}) (cpu|cuda|all)(.*?) -->\n)(?s:.*?)(<!-- end -->)")


def filled(page: str, entries: list[Entry]) -> str:
    def fill(block: re.Match[str]) -> str:
        start, kind, device, names, end = block.groups()
        on_device = [entry for entry in entries if device in (entry.device, "all")]
        chosen = [entry for name in names.split() for entry in on_device if _is_named(entry, name)]
        rows = TABLES[kind](chosen if names else on_device, notes := Notes())
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        if columns:
            text = f"{format_table(list(map(list, zip(*columns, strict=True))))}\n\n{notes}".rstrip()
        else:
            text = "None." if kind == "missed" else "Not run."
        return f"{start}\n{text}\n\n{end}"

    return _BLOCK.sub(fill, page)


def _is_named(entry: Entry, name: str) -> bool:
    return name in (entry.name, f"{entry.name}:{entry.case.replace(' ', '-')}")


def _ran(entry: Entry) -> dict[str, Measurement]:
    return {name: each for name, each in entry.figures.items() if not each.not_run}


def _label(entry: Entry) -> str:
    return ", ".join(filter(None, [f"`{entry.name}`", entry.case]))


def _workload(entry: Entry) -> str:
    return ": ".join(filter(None, [_label(entry), entry.shape.replace(" x ", f" {TIMES} ")]))


def _seconds(each: Measurement) -> str:
    return "" if each.seconds is None else f"{_three_digits(each.seconds)} s"


def _spread(each: Measurement) -> str:
    return format_number(each.spread, ".0%")


def _ratio(each: Measurement) -> str:
    return "" if each.time_ratio is None else _three_digits(each.time_ratio) + TIMES


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"
