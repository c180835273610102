"""How a CSV file is written, and so how DuckDB must read it."""

import csv
import gzip
from pathlib import Path

from tallyboost.data.files.database import location, quoted

UNNAMED = "Unnamed: "
"""With its position, the name of a column whose header is blank, as in pandas."""

_SEPARATORS = ",;\t|"
_GZIP = b"\x1f\x8b"


def describe(path: Path, start: bytes) -> tuple[list[str], str]:
    """Given a file's first bytes, return its columns' names, and SQL for their text as `c0`, `c1`, ..."""
    zipped = start.startswith(_GZIP)
    # DuckDB's sniffer is off: it takes every row above a ragged one for a title, and drops them all.
    separator, names = max(
        ((separator, _first_row(path, zipped, separator)) for separator in _SEPARATORS),
        key=lambda candidate: len(candidate[1]),
    )
    if not names:
        raise ValueError(f"{path} has no header: its first line must name the columns")
    columns = ", ".join(f"c{position}: 'VARCHAR'" for position in range(len(names)))
    # A smaller buffer_size would save memory, but DuckDB drops a last line that is longer than its buffer.
    rows = f"""read_csv(
        {location(path)}, delim = {quoted(separator)}, columns = {{{columns}}},
        compression = '{"gzip" if zipped else "none"}', header = true, quote = '"', escape = '"',
        auto_detect = false, strict_mode = true, hive_partitioning = false
    )"""
    return [name.strip() or f"{UNNAMED}{position}" for position, name in enumerate(names)], rows


def _first_row(path: Path, zipped: bool, separator: str) -> list[str]:
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            return next(csv.reader(file, delimiter=separator, skipinitialspace=True), [])
    except UnicodeDecodeError:
        raise ValueError(f"{path} is neither Parquet nor UTF-8 text: save it as CSV in UTF-8") from None
    except csv.Error:  # a field without end: this is not the separator
        return []
