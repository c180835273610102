"""The Python blocks of the docs."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def examples(page: str) -> str:
    """A page's blocks run as one script."""
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S))


def with_examples() -> list[str]:
    paths = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    return list(filter(examples, (path.relative_to(ROOT).as_posix() for path in paths)))
