"""The Python blocks and shell commands of the docs."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = sorted(path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def examples(page: str) -> str:
    """A page's blocks run as one script."""
    return "\n".join(blocks(page, "python"))


def commands(page: str, program: str) -> list[list[str]]:
    """The arguments of each call of `program`."""
    calls = re.findall(rf"(?m)(?:^|^if |&& ){program} ([^;&\n]*)", "".join(blocks(page, "sh")))
    return [shlex.split(call, comments=True) for call in calls]
