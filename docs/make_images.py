"""Writes docs/images from the examples in explaining.md."""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

DOCS = Path(__file__).resolve().parent
IMAGES = {"curves": "learning-curves.png", "bars": "importance.png", "tree": "tree.png"}

if __name__ == "__main__":
    examples, names = (
        re.findall(r"```python\n(.*?)```", (DOCS / "explaining.md").read_text("utf-8"), re.S),
        {},
    )
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        exec("\n".join(examples), names)
    for name, file in IMAGES.items():
        names[name].figure.savefig(DOCS / "images" / file, dpi=90)
