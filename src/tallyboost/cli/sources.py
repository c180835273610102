"""Loading a CSV or Parquet file into the table `cells`, whose columns are `c0`, `c1` and so on."""

import csv
import glob
import gzip
from pathlib import Path

from tallyboost.cli.database import Connection

UNNAMED = "Unnamed: "
"""With its position, the name of a column whose header is blank, as in pandas."""

_SEPARATORS = ",;\t|"
_PARQUET = b"PAR1"
_GZIP = b"\x1f\x8b"


def load(connection: Connection, path: Path) -> tuple[list[str], bool]:
    """Return the columns' names, and whether the file gave their types."""
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot read {path}: it is a folder, a pipe or a device, not a file")
    with path.open("rb") as file:
        start = file.read(len(_PARQUET))
    if start == _PARQUET:
        return _load_parquet(connection, path), True
    return _load_csv(connection, path, zipped=start.startswith(_GZIP)), False


def _literally(path: Path) -> str:
    """DuckDB takes a path for a pattern, and a relative one perhaps for a URL."""
    return glob.escape(str(path.absolute()))


def _load_parquet(connection: Connection, path: Path) -> list[str]:
    source, location = "read_parquet(?, hive_partitioning = false)", [_literally(path)]
    names = [row[0] for row in connection.execute(f"DESCRIBE FROM {source}", location).fetchall()]
    aliases = ", ".join(f"c{position}" for position in range(len(names)))
    connection.execute(f"CREATE TABLE cells AS FROM {source} AS file({aliases})", location)
    # DuckDB renames the second of `a` and `A`. Unless columns nest, the file's schema lists the true names.
    _root, *stored = connection.execute("SELECT name FROM parquet_schema(?)", location).fetchall()
    return [name for (name,) in stored] if len(stored) == len(names) else names


def _load_csv(connection: Connection, path: Path, zipped: bool) -> list[str]:
    # DuckDB's sniffer is off: it takes every row above a ragged one for a title, and drops them all.
    separator, names = max(
        ((separator, _first_row(path, zipped, separator)) for separator in _SEPARATORS),
        key=lambda candidate: len(candidate[1]),
    )
    if not names:
        raise ValueError(f"{path} has no header: its first line must name the columns")
    connection.execute(
        """CREATE TABLE cells AS FROM read_csv(
            ?, delim = ?, columns = ?, compression = ?, header = true, quote = '"', escape = '"',
            auto_detect = false, strict_mode = true, hive_partitioning = false
        )""",
        [
            _literally(path),
            separator,
            {f"c{position}": "VARCHAR" for position in range(len(names))},
            "gzip" if zipped else "none",
        ],
    )
    return [name.strip() or f"{UNNAMED}{position}" for position, name in enumerate(names)]


def _first_row(path: Path, zipped: bool, separator: str) -> list[str]:
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            return next(csv.reader(file, delimiter=separator, skipinitialspace=True), [])
    except UnicodeDecodeError:
        raise ValueError(f"{path} is neither Parquet nor UTF-8 text: save it as CSV in UTF-8") from None
    except csv.Error:  # a field without end: this is not the separator
        return []
