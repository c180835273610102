"""The commands and their flags."""

import argparse
from pathlib import Path

from tallyboost.cli import flags
from tallyboost.version import __version__


def build_parser() -> argparse.ArgumentParser:
    # Without abbreviations, a new flag cannot break a script that shortened an old one.
    parser = argparse.ArgumentParser(
        prog="tallyboost", description="Gradient-boosted trees on CSV and Parquet files.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"tallyboost {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str = "") -> argparse.ArgumentParser:
        usage = f"tallyboost {name} {usage}"
        return commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)

    train = command("train", "Train a model on a table.", "FILE --target COLUMN --output MODEL [options]")
    train.add_argument("file", type=Path, metavar="FILE", help="A CSV or Parquet file.")
    target = train.add_mutually_exclusive_group(required=True)
    target.add_argument("--target", type=lambda name: [name], metavar="COLUMN", help="The column to predict.")
    target.add_argument(
        "--targets",
        dest="target",
        type=lambda names: [name.strip() for name in names.split(",")],
        metavar="A,B",
        help="Several columns of numbers to predict, where an empty cell means not known.",
    )
    train.add_argument("--output", required=True, type=Path, metavar="MODEL", help="Where to save the model.")
    train.add_argument("--valid", type=Path, metavar="FILE", help="Held-out rows, to score and to stop on.")
    train.add_argument(
        "--task",
        choices=tuple(flags.TASKS),
        help="By default, text, booleans or two distinct values mean classification, as do several targets "
        "of 0 and 1, unless --loss is for regression only.",
    )
    flags.add(train)

    predict = command("predict", "Predict each row of a table.", "MODEL FILE --output FILE [options]")
    predict.add_argument("model", type=Path, metavar="MODEL", help="A saved model.")
    predict.add_argument("file", type=Path, metavar="FILE", help="A CSV or Parquet file.")
    predict.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help="A .csv or .parquet file to write."
    )
    flags.add(predict, only=("device", "n_jobs"))

    command("doctor", "Check the installation, and print a report for a bug ticket.")
    return parser
