"""The README's chart. It is plain SVG, identical on every machine, so a test can check it is current."""

from collections.abc import Iterator
from html import escape
from math import ceil, floor, log2
from typing import NamedTuple

from benchmarks.speed.pages import TIMES, machine, title
from benchmarks.speed.results import Entry
from benchmarks.speed.score import by_name

COLOURS = {  # those of Okabe and Ito, which the colour-blind tell apart
    "xgboost": "#0072b2",
    "lightgbm": "#009e73",
    "lightgbm-quantized": "#e69f00",
    "catboost": "#cc79a7",
    "py-boost": "#d55e00",
}
CAPTIONS = {
    "sampled, dense": "regression",
    "sampled, binary": "classification",
    "dense": "regression, all rows",
    "binary": "classes, all rows",
    "leafwise": "128 leaves",
    "outputs": "many outputs",
    "small": "small tables",
    "search": "16 candidates",
    "binning": "binning",
    "predict": "prediction",
    "predict, row by row": "predicting one row",
    "explain": "SHAP values",
}
_WIDTH, _LEFT, _RIGHT, _LINE = 800, 380, 775, 24
_NUDGES = {"xgboost": -3, "lightgbm": -1, "lightgbm-quantized": 1, "catboost": 3}  # or they hide each other
GREY = 'fill="#59636e"'


class Bar(NamedTuple):
    caption: str
    detail: str
    ratios: dict[str, float]  # each peer's time over ours, by its fastest route


def draw(entries: list[Entry]) -> str:
    """Draw speed-ups on a log scale: a dot for each peer, and a bar up to the fastest of them."""
    shown = [entry for entry in entries if entry.speed and _caption(entry)]
    sections = {device: [each for each in shown if each.device == device] for device in ("cpu", "cuda")}
    ratios = [1, 2, *(ratio for entry in shown for ratio in _ratios(entry).values())]
    powers = range(floor(log2(min(ratios))), ceil(log2(max(ratios))) + 1)

    def x(ratio: float) -> int:
        return round(_LEFT + (log2(ratio) - powers[0]) / (len(powers) - 1) * (_RIGHT - _LEFT))

    parts, y = list(_legend({peer for entry in shown for peer in _ratios(entry)})), 56
    for own in filter(None, sections.values()):
        bars, runs = list(_bars(own)), [entry.runs[0] for entry in own]
        heading = " or ".join(dict.fromkeys(", ".join(filter(None, [machine(r), r.note])) for r in runs))
        parts.append(text(16, y := y + _LINE, heading, 'font-weight="bold"'))
        for power in powers:
            line = f"M{x(2**power)} {y + 8}v{_LINE * len(bars)}"
            parts.append(f'<path d="{line}" stroke="{"#d1d9e0" if power else "#1f2328"}"/>')
            tick = f"{2**power:g}{TIMES}"
            parts.append(text(x(2**power), y + _LINE * len(bars) + 22, tick, f'text-anchor="middle" {GREY}'))
        for bar in bars:
            y, least = y + _LINE, min(bar.ratios.values())
            parts += [text(16, y, bar.caption), text(152, y, bar.detail, f'font-size="11" {GREY}')]
            parts.append(text(_LEFT - 10, y, f"{least:.1f}{TIMES}", 'text-anchor="end" font-weight="bold"'))
            parts.append(f'<path d="M{x(1)} {y - 4}H{x(least)}" stroke="#aeb8c2" stroke-width="12"/>')
            parts += [
                dot(x(ratio), y + _NUDGES.get(peer, 0), COLOURS[peer]) for peer, ratio in bar.ratios.items()
            ]
        y += _LINE + 4
    return picture(parts, y + 8)


def picture(parts: list[str], height: int) -> str:
    size = f'width="{_WIDTH}" height="{height}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328"'
    opening = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', f'<rect {size} fill="white"/>']
    return "\n".join([*opening, *parts, "</svg>\n"])


def _bars(entries: list[Entry]) -> Iterator[Bar]:
    """Yield a bar for each workload. The small tables share one, by their geometric mean."""
    for caption in dict.fromkeys(map(_caption, entries)):
        cases = [entry for entry in entries if _caption(entry) == caption]
        details = [f"mean of {len(cases)}" if cases[1:] else _size(cases[0])]
        missed = [each for case in cases for each in case.verdicts if each.status == "missed"]
        if gaps := [float(each.value[:-1]) for each in missed if each.check.startswith("loss")]:
            details.append(f"loss {'up to ' * bool(cases[1:])}{max(gaps):+.0f}%")
        ratios = by_name(pair for case in cases for pair in _ratios(case).items())
        yield Bar(caption, ", ".join(filter(None, details)), ratios)


def _caption(entry: Entry) -> str | None:
    return CAPTIONS.get("small" if entry.name == "small" else entry.label)


def _size(entry: Entry) -> str:
    size = "" if entry.case and entry.name != "sampled" else entry.shape.partition(", ")[0]
    return size.replace(",000,000 ", "M ").replace(",000 ", "k ").replace("x", TIMES)


def _ratios(entry: Entry) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, each in entry.figures.items():
        peer = name if name in COLOURS else "py-boost" if name == "sketchboost" else name.partition("-")[0]
        if peer in COLOURS and each.time_ratio:
            found[peer] = min(each.time_ratio, found.get(peer, each.time_ratio))
    return found


def _legend(peers: set[str]) -> Iterator[str]:
    yield text(16, 26, "How many times as fast tallyboost is", 'font-size="16" font-weight="bold"')
    yield text(_RIGHT, 26, "Bars reach the fastest peer", f'text-anchor="end" {GREY}')
    left = 22
    for peer in filter(peers.__contains__, COLOURS):
        yield from (dot(left, 50, COLOURS[peer]), text(left + 10, 50, title(peer)))
        left += 7 * len(title(peer)) + 36


def dot(x: int, y: int, colour: str) -> str:
    return f'<circle cx="{x}" cy="{y - 4}" r="5" fill="{colour}" stroke="white"/>'


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'
