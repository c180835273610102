"""Checking an output path before any long work, and telling what the reader noticed."""

import tempfile
from pathlib import Path

from tallyboost import files
from tallyboost.cli.errors import warn
from tallyboost.data.files.table import FileTable


def check_path(output: Path, *inputs: Path, flag: str = "--output") -> None:
    for path in inputs:
        if path.exists() and output.exists() and output.samefile(path):
            raise ValueError(f"{flag} {output} would overwrite the input {path}: choose another name")
    files.check_writable(output)
    try:  # only a write shows that the disk is full
        with tempfile.TemporaryFile(dir=output.resolve().parent) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise OSError(f"cannot write {output}: {error.strerror}") from None


def tell_of(table: FileTable) -> None:
    """Print what the reader has noticed in the files."""
    for note in table.notes:
        print(f"note: {note}")
    for warning in table.warnings:
        warn(warning)
