"""The reader of files on the command line: its options as flags, and its findings as messages."""

import argparse
from collections.abc import Collection

from tallyboost.cli.errors import warn
from tallyboost.data.files.findings import Findings
from tallyboost.data.files.options import Options, flag


def add(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group(
        "reading files", "Most are needed only where a CSV file leaves it open."
    )
    for name, option in Options.declared().items():
        if name in without:
            continue
        doc, arguments, off = (option.metadata.get(key) for key in ("doc", "flag", "off"))
        if arguments:
            group.add_argument(flag(name), help=doc, **arguments)
            continue
        either = group.add_mutually_exclusive_group()
        either.add_argument(flag(name), action="store_const", const=True, help=doc)
        if off:
            either.add_argument(flag(off[0]), dest=name, action="store_const", const=False, help=off[1])


def given(arguments: argparse.Namespace) -> Options:
    return Options.of({name: getattr(arguments, name, None) for name in Options.declared()}, as_flags=True)


def tell_of(findings: Findings) -> None:
    for note in findings.notes:
        print(f"note: {note}")
    for warning in findings.warnings:
        warn(warning)
