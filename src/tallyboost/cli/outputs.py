"""Checking an output path before any long work, and writing a table to it."""

import os
from pathlib import Path

import numpy as np

from tallyboost import files
from tallyboost.cli import database

TABLE_SUFFIXES = (".csv", ".parquet")


def check_path(output: Path, *inputs: Path | None) -> None:
    for path in inputs:
        if path is not None and path.exists() and output.exists() and output.samefile(path):
            raise ValueError(f"--output {output} would overwrite the input {path}: choose another name")
    folder = output.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {output}: the folder {folder} does not exist")
    if output.exists() and not output.is_file():
        raise OSError(f"cannot write {output}: it is a folder or a device, not a file")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {output}: the folder {folder} is not writable")


def write_table(path: Path, columns: dict[str, np.ndarray]) -> None:
    """Write Parquet or CSV, as the suffix says."""
    plain = {name: v.astype(object) if v.dtype.kind in "UT" else v for name, v in columns.items()}
    with files.replacing(path) as temporary, database.connect(f"write {path}") as connection:
        table = connection.register("result", plain).table("result")
        if path.suffix.lower() == ".parquet":
            table.write_parquet(str(temporary))
        else:
            table.write_csv(str(temporary), header=True)
