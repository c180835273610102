"""Opening a file as text, whatever its compression and encoding."""

import codecs
import io
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer
from xopen import xopen

from tallyboost.utils.limits import MAX_LINE_BYTES

BLOCK = 1 << 18


class ContentError(ValueError):
    """A fault in what a file says, as opposed to damage to its bytes."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any error. Each library has its own classes for a damaged one."""
    try:
        yield
    except (ContentError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"cannot read {path}, which may be damaged or cut short: {error}".strip()) from error


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """Yield the text, in which bytes that are not valid become lone surrogates."""
    with reading(path), ExitStack() as stack:
        # By descriptor, as xopen would trust the name's suffix over the contents.
        file: Any = stack.enter_context(open(os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0)), "rb"))
        if file.peek(4).startswith(b"PK\3\4"):
            archive = zipfile.ZipFile(file)
            members = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
            if len(members) != 1:
                raise ContentError(f"{path} holds {len(members):,} files. Unpack it, and pass one table's")
            file = archive.open(members[0])
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        unpacked = stack.enter_context(xopen(file, "rb", threads=0))
        yield io.TextIOWrapper(unpacked, codec, "surrogateescape", newline)


def encoding_of(path: Path, n_blocks: int | None = None) -> str:
    """Return the encoding that the first line beyond ASCII has, in the whole file or its first blocks."""
    with open_text(path, "latin-1", newline="") as file:
        searched = islice(blocks(file), n_blocks)
        ends = (block for block in searched if not block.isascii() or len(block) > BLOCK + MAX_LINE_BYTES)
        line = next(filterfalse(bytes.isascii, next(ends, "").encode("latin-1").splitlines(True)), b"")
    # Only validity may count: judged as prose, a table's symbols make UTF-8 look like another encoding.
    found = charset_normalizer.from_bytes(
        line + bytes(-len(line) % 4),
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
    ).best()
    return found.encoding if found else "utf_8"


def blocks(file: TextIO) -> Iterator[str]:
    """Yield runs of lines that close their quotes, unless that takes more than the limit for a row."""
    while block := file.read(BLOCK) + file.readline(MAX_LINE_BYTES + 1):
        lines, size, n_quotes = [block], len(block), '"' in block and block.count('"')
        while n_quotes % 2 and size <= MAX_LINE_BYTES and (line := file.readline(MAX_LINE_BYTES + 1)):
            lines.append(line)
            size, n_quotes = size + len(line), n_quotes + line.count('"')
        yield "".join(lines)
