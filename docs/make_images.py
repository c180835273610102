"""Writes docs/images from the pages' examples."""

import re
import tempfile
from contextlib import chdir
from pathlib import Path

DOCS = Path(__file__).resolve().parent
IMAGES = {
    "explaining.md": {"curves": "learning-curves.png", "bars": "importance.png", "tree": "tree.png"},
    "variants.md": {
        "band": "intervals.png",
        "calibration": "calibration.png",
        "shapes": "shapes.png",
        "dart": "dart.png",
    },
}
"""For each page, the file of each variable that holds a plot's axes."""

if __name__ == "__main__":
    for page, images in IMAGES.items():
        examples, names = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S), {}
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            exec("\n".join(examples), names)
        for name, file in images.items():
            names[name].figure.savefig(DOCS / "images" / file, dpi=90)
