"""Checking the paths that a command will write, before any long work."""

import argparse
import tempfile
from pathlib import Path

from tallyboost import files

_FLAGS = ("--output", "--checkpoint", "--json", "--trace")


def check_paths(arguments: argparse.Namespace, *inputs: Path) -> None:
    taken: dict[Path, str] = {}
    for flag in _FLAGS:
        if output := getattr(arguments, flag.removeprefix("--"), None):
            for path in inputs:
                if path.exists() and output.exists() and output.samefile(path):
                    raise ValueError(f"{flag} {output} would overwrite the input {path}: choose another name")
            _check_writable(output)
            if (other := taken.setdefault(output.resolve(), flag)) != flag:
                raise ValueError(f"{flag} and {other} are both {output}: choose another name for one")


def _check_writable(output: Path) -> None:
    files.check_writable(output)
    try:  # only a write shows that the disk is full
        with tempfile.TemporaryFile(dir=output.resolve().parent) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise OSError(f"cannot write {output}: {error.strerror}") from None
