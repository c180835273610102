"""Checking an output path before any long work, writing a table to it, and warnings."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tallyboost import files
from tallyboost.data.files import database
from tallyboost.data.files.table import FileTable

TABLE_SUFFIXES = (".csv", ".parquet")


def check_path(output: Path, *inputs: Path) -> None:
    for path in inputs:
        if path.exists() and output.exists() and output.samefile(path):
            raise ValueError(f"--output {output} would overwrite the input {path}: choose another name")
    folder = output.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {output}: the folder {folder} does not exist")
    if output.exists() and not output.is_file():
        raise OSError(f"cannot write {output}: it is a folder or a device, not a file")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {output}: the folder {folder} is not writable")


def write_table(path: Path, batches: Iterable[dict[str, np.ndarray]]) -> int:
    """Write Parquet or CSV, as the suffix says, and return the number of rows."""
    form = "FORMAT parquet" if path.suffix.lower() == ".parquet" else "FORMAT csv, HEADER true"
    doing, n_rows, pieces = f"write {path}", 0, []
    # DuckDB cannot add to a file, so each batch is a small file beside the output, and one query joins them.
    with (
        files.replacing(path) as temporary,
        tempfile.TemporaryDirectory(prefix=".tallyboost-", dir=temporary.parent) as folder,
        database.connect(doing) as connection,
    ):
        for columns in batches:
            plain = {name: v.astype(object) if v.dtype.kind in "UT" else v for name, v in columns.items()}
            piece = Path(folder, f"{n_rows}.parquet")
            with database.explaining(doing):
                connection.register("batch", plain).table("batch").write_parquet(str(piece))
            pieces.append(database.location(piece))
            n_rows += len(next(iter(columns.values())))
        joined = f"FROM read_parquet([{', '.join(pieces)}], hive_partitioning = false)"
        with database.explaining(doing):
            connection.execute(
                f"COPY ({joined}) TO {database.quoted(str(temporary))} ({form}, USE_TMP_FILE false)"
            )
    return n_rows


def tell_of(table: FileTable) -> None:
    """Print what the reader has noticed in the files."""
    for note in table.notes:
        print(f"note: {note}")
    for warning in table.warnings:
        warn(warning)


def warn(message: str) -> None:
    print(f"tallyboost: warning: {message}", file=sys.stderr)
