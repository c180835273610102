"""Write the tables of `benchmarks.md` and the README's charts from the JSON files in `benchmarks`."""

import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent))

from benchmarks.gpu_check import report  # noqa: E402
from benchmarks.quality import accuracy  # noqa: E402
from benchmarks.speed import chart, pages, results  # noqa: E402


def files() -> dict[Path, str]:
    entries, figures = results.read(results.RESULTS), accuracy.read(accuracy.ACCURACY)
    found = {
        DOCS / "images" / "speed.svg": chart.draw(entries),
        DOCS / "images" / "accuracy.svg": accuracy.draw(figures),
    }
    for path in (DOCS / "benchmarks.md", DOCS.parent / "README.md"):
        page = pages.filled(path.read_text(encoding="utf-8"), entries)
        found[path] = report.filled(accuracy.filled(page, figures), report.read(report.CHECKS))
    return found


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
