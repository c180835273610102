"""The plot of one tree. It grows from left to right, so that each leaf has a line and names have room."""

import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tallyboost.explain import drawing
from tallyboost.explain.drawing import shortened, text_width
from tallyboost.explain.nodes import describe_nodes, tree_position
from tallyboost.model import rounding
from tallyboost.model.ensemble import Model
from tallyboost.model.schema import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LETTER, _LINE, _GAP = 0.62, 2.4, 3.6  # in multiples of the font's size
_FONT, _MIN_FONT, _INCH = 9, 6, 72  # in points
_USUAL_INCHES, _MIN_INCHES, _MAX_INCHES, _TITLE_INCHES = (20, 20), (5, 1), (200, 200), 0.5
_NAME_WIDTH, _LEVELS_WIDTH = 32, 30
_MAX_OUTPUTS = 3
_MIN_DIGITS, _MAX_DIGITS = 6, 17


def plot_tree(
    estimator: Any, tree: int = 0, *, max_depth: int | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw one tree. Each leaf shows what it adds to the raw score, and its share of the cover.

    Branches below `max_depth` are folded. By default, the picture is as deep as stays legible.
    """
    model = drawing.fitted_model(estimator)
    drawing.check_count("max_depth", max_depth, 0)
    tree = tree_position(model, tree)
    labels = _Labels(model, tree, getattr(estimator, "classes_", None))
    depth = int(labels.nodes["depth"].max())
    room = None if ax is None else np.abs(ax.bbox.size) / ax.figure.dpi

    layout = _Layout(labels, min(depth, 1 if max_depth is None else max_depth))
    while max_depth is None and layout.depth < depth:
        deeper = _Layout(labels, layout.depth + 1)
        if deeper.font_in(_USUAL_INCHES) < _FONT if room is None else deeper.font_in(room) < _MIN_FONT:
            break
        layout = deeper
    if room is None:
        room = np.maximum(layout.size * layout.font_in(_MAX_INCHES) / _INCH, _MIN_INCHES)
    ax = drawing.axes_or_new(ax, room[0], room[1] + _TITLE_INCHES)
    _draw(ax, labels, layout, layout.font_in(room))
    extent = f", to depth {layout.depth} of {depth}" if layout.depth < depth else ""
    ax.set_title(f"Tree {tree}{extent}", loc="left", fontsize="medium")
    return ax


class _Labels:
    """The labels of one tree's nodes, by their numbers."""

    def __init__(self, model: Model, tree: int, classes: np.ndarray | None) -> None:
        self.nodes = describe_nodes(model, tree, tree + 1)
        schema = model.schema.without_encodings()
        self._columns = dict(zip(schema.column_names, schema.columns, strict=True))
        for own in model.schema.derived.values():
            self._columns.setdefault(own.name(schema.column_names), Column("number", own.thresholds))
        self._is_softmax, self._n_outputs = model.link == "softmax", model.n_outputs
        self._classes = classes if self._is_softmax else None

    def split(self, node: int) -> str:
        """Return the test that a split's left child passes, in up to three lines."""
        name, threshold, levels = (self.nodes[key][node] for key in ("feature", "threshold", "categories"))
        column, takes_missing = self._columns[name], self.nodes["missing"][node] == "left"
        if levels is None:
            takes_none = threshold != threshold
            takes_all = isinstance(threshold, float) and threshold == np.inf
        else:
            takes_none, takes_all = not levels, len(levels) == len(column.levels)
        if (takes_none or takes_all) and not column.omitted:
            return f"{shortened(name, _NAME_WIDTH)}\nis {'' if takes_none else 'not '}missing"
        # The levels that a model omits go the way of missing values, so only the other side can be named.
        names_left = not takes_missing if column.omitted else 2 * len(levels or ()) <= len(column.levels)
        if levels is None:
            test = f"≤ {_format_threshold(threshold, column.cuts)}"
        elif column.is_ordered and levels and levels == column.levels[: len(levels)]:
            test = f"≤ {shortened(levels[-1], _LEVELS_WIDTH)}"
        elif names_left:
            test = _membership(levels, "=", "in")
        else:
            left = set(levels)
            test = _membership([level for level in column.levels if level not in left], "≠", "not in")
        return "\n".join([shortened(name, _NAME_WIDTH), test, *["or missing"] * bool(takes_missing)])

    def leaf(self, node: int) -> str:
        """Return a leaf's values: of many, the classes that gain most, or the values furthest from 0."""
        outputs, values = (np.atleast_1d(self.nodes[key][node]) for key in ("output", "value"))
        if self._n_outputs == 1:
            return _signed(values[0])
        order = np.argsort(-values if self._is_softmax else -np.abs(values), kind="stable")
        shown = order[:_MAX_OUTPUTS] if len(order) > _MAX_OUTPUTS else np.sort(order)
        words = [f"{self._output_name(outputs[k])}: {_signed(values[k])}" for k in shown]
        return ",  ".join([*words, *["…"] * (len(shown) < len(values))])

    def share(self, node: int) -> str:
        share = self.nodes["cover"][node] / (self.nodes["cover"][0] or 1)
        return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"

    def _output_name(self, output: int) -> str:
        return f"y{output}" if self._classes is None else shortened(self._classes[output], _NAME_WIDTH // 2)


class _Layout:
    """Where the nodes down to some depth go, in multiples of the font's size."""

    def __init__(self, labels: _Labels, depth: int) -> None:
        depths, left = labels.nodes["depth"].tolist(), labels.nodes["left"].tolist()
        n_leaves, n_lines = [1] * len(left), [1] * len(left)
        for node in (node for node in reversed(range(len(left))) if left[node] >= 0):
            n_leaves[node] = sum(n_leaves[left[node] : left[node] + 2])
            n_lines[node] = sum(n_lines[left[node] : left[node] + 2]) if depths[node] < depth else 1

        texts, widths, first_lines = {}, np.zeros(depth + 1), {0: 0}
        for node in (node for node in range(len(left)) if depths[node] <= depth):
            if n_lines[node] > 1:
                texts[node], first = labels.split(node), first_lines[node]
                widths[depths[node]] = max(widths[depths[node]], _width(texts[node]))
                first_lines |= {left[node]: first, left[node] + 1: first + n_lines[left[node]]}
            else:
                words = labels.leaf(node) if left[node] < 0 else f"{n_leaves[node]:,} leaves"
                texts[node] = f"{words}  ({labels.share(node)})"

        self.places: dict[int, tuple[float, float]] = {}  # the middle of each text's left edge
        self.forks: dict[int, float] = {}  # where the line of each unfolded split divides
        starts = np.cumsum([1, *(widths + _GAP)])
        for node in reversed(texts):
            y = (first_lines[node] + 0.5) * _LINE
            if n_lines[node] > 1:
                y = (self.places[left[node]][1] + self.places[left[node] + 1][1]) / 2
                self.forks[node] = starts[depths[node] + 1] - 0.75 * _GAP
            self.places[node] = (starts[depths[node]], y)
        width = max(self.places[node][0] + _width(text) for node, text in texts.items()) + 1
        self.depth, self.texts, self.size = depth, texts, np.array([width, n_lines[0] * _LINE])

    def font_in(self, inches: Any) -> float:
        return min(*(np.multiply(inches, _INCH) / self.size), _FONT)


def _width(text: str) -> float:
    return _LETTER * max(map(text_width, text.split("\n")))


def _draw(ax: "Axes", labels: _Labels, layout: _Layout, font: float) -> None:
    from matplotlib.collections import LineCollection

    left, places, lines = labels.nodes["left"], layout.places, []
    for node, fork in layout.forks.items():
        for child, answer in zip((left[node], left[node] + 1), ("yes", "no"), strict=True):
            corner = (fork, places[child][1])
            lines.append([places[node], (fork, places[node][1]), corner, places[child]])
            ax.text(fork + 0.3, corner[1] - 0.1, answer, va="bottom", size=0.8 * font, color=drawing.GREY)
    ax.add_collection(LineCollection(lines, colors=drawing.GREY, linewidths=0.07 * font))

    texts, colours = [], _leaf_colours(labels)
    for node, text in layout.texts.items():
        box = {"boxstyle": "round,pad=0.3", "edgecolor": drawing.GREY, "linewidth": 0.06 * font}
        if left[node] < 0:
            box["facecolor"] = colours[node]
        else:
            box |= {"facecolor": "white", "linestyle": "-" if node in layout.forks else "--"}
        texts.append(ax.text(*places[node], text, va="center", size=font, color="black", bbox=box))
    drawing.show_verbatim(texts)
    for drawn in ax.texts:
        drawn.set_in_layout(False)
    ax.set(xlim=(0, layout.size[0]), ylim=(layout.size[1], 0))
    ax.set_axis_off()


def _leaf_colours(labels: _Labels) -> np.ndarray:
    """Return each leaf's colour: red if it raises a single output's score, and blue if it lowers it."""
    from matplotlib import colormaps

    values = np.array([value.item() if value.size == 1 else 0 for value in labels.nodes["value"]])
    return colormaps["RdBu_r"](0.5 + 0.25 * values / (np.abs(values).max() or 1))


def _signed(value: float) -> str:
    return f"{value:+,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:+.3g}"


def _format_threshold(threshold: Any, cuts: np.ndarray) -> str:
    """Return a threshold as short text that still tells it from its column's other `cuts`."""
    if isinstance(threshold, np.datetime64):
        return str(np.datetime_as_string(threshold, "auto")).replace("T", " ")
    if isinstance(threshold, np.timedelta64):
        span = threshold.item()  # an integer if Python's type cannot hold it
        if not isinstance(span, datetime.timedelta):
            return str(threshold)
        text = "-" * (span.days < 0) + str(abs(span))  # Python writes minus an hour as "-1 day, 23:00:00"
        return text.rstrip("0") if span.microseconds else text
    if isinstance(threshold, int) or not np.isfinite(threshold):
        return str(threshold)
    if rounding.is_boundary(cut := np.array(threshold)):  # the float32 below it reads better, above all at 0
        threshold, cuts = float(rounding.rounded(cut)), cuts[cuts != threshold]
    # Enough digits to stay much nearer to this cut than to its neighbours.
    tolerance = np.abs(cuts[cuts != threshold] - threshold).min(initial=abs(threshold)) / 20
    roundings = (float(f"{threshold:.{digits}g}") for digits in range(_MIN_DIGITS, _MAX_DIGITS + 1))
    return str(next(near for near in roundings if abs(near - threshold) <= tolerance)).removesuffix(".0")


def _membership(levels: Sequence[Any], for_one: str, for_several: str) -> str:
    """Name as many levels as fit on a line, and count the others."""
    count = 1
    while count < len(levels) and text_width(", ".join(map(str, levels[: count + 1]))) <= _LEVELS_WIDTH:
        count += 1
    names = shortened(", ".join(map(str, levels[:count])), _LEVELS_WIDTH)
    others = f", … {len(levels) - count:,} more" if count < len(levels) else ""
    return f"{for_one} {names}" if len(levels) == 1 else f"{for_several} {{{names}{others}}}"
