import runpy
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks.speed import chart, pages
from benchmarks.speed.measurement import Measurement
from benchmarks.speed.results import Run, updated
from benchmarks.speed.worker import ROOT
from benchmarks.speed.workloads import WORKLOADS

OLD = Run(
    "2020-01-01",
    {"cpu": "an old CPU"},
    {"xgboost": "1.0"},
    {"tallyboost": Measurement(9), "xgboost": Measurement(36, time_ratio=4, loss_ratio=0.8)},
    threads=2,
    note="earlier kernels",
)
NEW = replace(
    OLD,
    date="2021-01-01",
    contenders={"tallyboost": Measurement(1), "catboost": Measurement(2, time_ratio=2, capped_at=5)},
    note=None,
)
ENTRIES = updated(updated([], WORKLOADS[0], OLD), WORKLOADS[0], NEW)


def test_the_tables_and_the_chart_are_current() -> None:
    for path, text in runpy.run_path(str(ROOT / "docs" / "make_benchmarks.py"))["files"]().items():
        assert path.read_text(encoding="utf-8") == text, f"{path.name} is out of date: run `make docs`"


def test_a_table_says_where_each_figure_comes_from() -> None:
    page = "A\n<!-- speed cpu dense -->\nstale\n<!-- end -->\nB\n<!-- memory cuda -->\n<!-- end -->\n"
    filled = pages.filled(page, ENTRIES)
    (row,) = (line for line in filled.replace(pages.TIMES, "x").splitlines() if "`dense`" in line)
    cells = [cell.strip() for cell in row.split("|")[2:-1]]
    assert cells == ["1.00 s", "4.00x<sup>1</sup> †", "2.00x ‡", "+25.00%"]
    assert "<sup>1</sup> 2020-01-01, 2 threads of an old CPU, earlier kernels; XGBoost 1.0." in filled
    assert "stale" not in filled
    assert filled.endswith("B\n<!-- memory cuda -->\n\nNot run.\n\n<!-- end -->\n")
    assert pages.filled(filled, ENTRIES) == filled


def test_only_missed_targets_are_listed() -> None:
    page = "<!-- missed all -->\n<!-- end -->"
    (row,) = (line for line in pages.filled(page, ENTRIES).splitlines() if "`dense`" in line)
    misses = f"speed over catboost >= 3{pages.TIMES}; loss over xgboost <= +1%"
    assert [cell.strip() for cell in row.split("|")[2:-1]] == ["cpu", misses]
    assert "None." in pages.filled(page, [])


def test_the_chart_puts_each_peer_at_its_ratio_and_owns_up_to_a_worse_loss() -> None:
    picture = ElementTree.fromstring(chart.draw(ENTRIES))
    texts = {each.text.replace(pages.TIMES, "x"): int(each.get("x")) for each in picture.findall("{*}text")}
    dots = {each.get("fill"): int(each.get("cx")) for each in picture.findall("{*}circle")}
    for peer, tick in (("catboost", "2x"), ("xgboost", "4x")):
        assert dots[chart.COLOURS[peer]] == pytest.approx(texts[tick])
    assert {"2.0x", "1M x 96, loss +25%"} <= set(texts)
