"""The commands' arguments, and the checks of their output paths."""

import argparse
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tallyboost.cli import flags
from tallyboost.utils import atomic_files
from tallyboost.version import __version__

_FILES = "CSV, Parquet, Feather, Excel or LibSVM files of one table, a folder, or a pattern like 'part-*'."
_TASKS = tuple(flags.ESTIMATORS)
_SHARED_MODULES = {"profile": "train", "plan": "models", "export": "models"}  # the others have their own


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        advice = [text for word in unknown if word.startswith("-") and (text := flags.advice(word))]
        parser.error("; ".join(advice) or f"unrecognized arguments: {' '.join(unknown)}")
    return arguments


def check_outputs(arguments: argparse.Namespace, *inputs: Path) -> None:
    """Raise before any long work if an output is not writable, or is also an input or another output."""
    taken: dict[Path, str] = {}
    for flag in ("--output", "--checkpoint", "--json", "--trace"):
        if output := getattr(arguments, flag.removeprefix("--"), None):
            for path in inputs:
                if path.exists() and output.exists() and output.samefile(path):
                    raise ValueError(f"{flag} {output} would overwrite the input {path}: choose another name")
            _check_writable(output)
            if (other := taken.setdefault(output.resolve(), flag)) != flag:
                raise ValueError(f"{flag} and {other} are both {output}: choose another name for one")


def _check_writable(output: Path) -> None:
    atomic_files.check_writable(output)
    try:  # only a write shows that the disk is full
        with tempfile.TemporaryFile(dir=output.resolve().parent) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise OSError(f"cannot write {output}: {error.strerror}") from None


def _build_parser() -> argparse.ArgumentParser:
    # Without abbreviations, a new flag cannot break a script that shortened an old one.
    parser = argparse.ArgumentParser(
        prog="tallyboost", description="Gradient-boosted trees on tables in files.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"tallyboost {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, usage: str = "") -> argparse.ArgumentParser:
        usage = f"tallyboost {name} {usage}"
        own = commands.add_parser(name, help=summary, description=summary, usage=usage, allow_abbrev=False)
        own.set_defaults(function=f"{_SHARED_MODULES.get(name, name)}:run_{name}")
        return own

    train = command("train", "Train a model on a table.", "FILE --target COLUMN --output MODEL [options]")
    _add_training(train, needs_output=True)

    profile = command("profile", "Train, and show where the time goes.", "FILE --target COLUMN [options]")
    profile.add_argument("--json", type=Path, metavar="FILE", help="Where to write the report as JSON.")
    profile.add_argument("--trace", type=Path, metavar="FILE", help="Where to write a trace for Perfetto.")
    _add_training(profile, needs_output=False)

    predict = command("predict", "Predict each row of a table.", "MODEL FILE --output FILE [options]")
    predict.add_argument("model", type=Path, metavar="MODEL", help="A saved model.")
    predict.add_argument("files", nargs="+", metavar="FILE", help=_FILES)
    predict.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help="A .csv or .parquet file to write."
    )
    predict.add_argument(
        "--id",
        action="append",
        default=[],
        metavar="COLUMN",
        help="A column to copy to the output, before the predictions. May be repeated.",
    )
    predict.add_argument("--proba", action="store_true", help="Also write each class's probability.")
    predict.add_argument(
        "--times",
        type=lambda times: list(dict.fromkeys(map(_time, times.split(",")))),
        default=[],
        metavar="A,B",
        help="For a survival model, also write the median time, and the chance of no event by each of these.",
    )
    predict.add_argument(
        "--interval",
        type=_coverage,
        metavar="COVERAGE",
        help="For a distribution, also write an interval that holds this share of rows, such as 0.9.",
    )
    predict.add_argument(
        "--reasons",
        type=_count,
        metavar="N",
        help="Also write the N columns that move each row's raw score most, and their SHAP values.",
    )
    exposure = predict.add_mutually_exclusive_group()
    exposure.add_argument(
        "--exposure", metavar="COLUMN", help="The exposure, if it is not named as in training."
    )
    exposure.add_argument("--no-exposure", action="store_true", help="Predict for an exposure of 1.")
    predict.add_argument(
        "--verbatim",
        action="store_true",
        help="In CSV, put no apostrophe before text that a spreadsheet would run as a formula.",
    )
    flags.add_file_options(predict, without=("merge_case",))
    flags.add_parameters(predict, only=("device", "n_jobs", "memory_limit"))

    plan = command("plan", "Print the memory that a fit would take.", "--rows N --features F [options]")
    plan.add_argument("--rows", required=True, type=_count, metavar="N", help="The training rows.")
    plan.add_argument("--features", required=True, type=_count, metavar="F", help="The numeric columns.")
    plan.add_argument(
        "--outputs", type=_count, default=1, metavar="K", help="The targets, or the classes. By default 1."
    )
    plan.add_argument(
        "--eval-rows",
        type=lambda counts: list(map(_count, counts.split(","))),
        default=[],
        metavar="A,B",
        help="The rows of each eval set.",
    )
    plan.add_argument("--task", choices=_TASKS, default="regression", help="By default regression.")
    plan.add_argument("--gam", action="store_true", help="Plan for a generalised additive model.")
    flags.add_parameters(plan)

    export = command("export", "Write a model for ONNX Runtime or XGBoost.", "MODEL --output FILE [options]")
    export.add_argument("model", type=Path, metavar="MODEL", help="A saved model.")
    export.add_argument(
        "--output", required=True, type=Path, metavar="FILE", help="A .onnx, or XGBoost's .json or .ubj."
    )
    export.add_argument("--format", choices=("onnx", "xgboost"), help="By default, chosen by the suffix.")
    export.add_argument(
        "--dtype",
        choices=("float32", "float64"),
        default="float32",
        help="The type of an ONNX model's numbers. By default float32.",
    )
    export.add_argument(
        "--no-recode",
        dest="recode",
        action="store_false",
        help="Leave out the table that XGBoost uses to re-code categories, which Treelite rejects.",
    )

    command("compile", "Compile the CPU kernels ahead of their use, as for a container image.")
    command("doctor", "Check the installation, and print a report for a bug ticket.")
    return parser


def _add_training(train: argparse.ArgumentParser, needs_output: bool) -> None:
    train.add_argument("files", nargs="+", metavar="FILE", help=_FILES)
    target = train.add_mutually_exclusive_group()
    target.add_argument(
        "--target",
        type=lambda name: [name],
        metavar="COLUMN",
        help="The column to predict. A LibSVM file needs none.",
    )
    target.add_argument(
        "--targets",
        dest="target",
        type=lambda names: [name.strip() for name in names.split(",")],
        metavar="A,B",
        help="Several columns of numbers to predict, where an empty cell is a missing target. With "
        "--task survival, the lower and the upper bound of a time, where it is no bound.",
    )
    kind = train.add_mutually_exclusive_group()
    kind.add_argument(
        "--qid", metavar="COLUMN", help="Each row's query, within which the target is a relevance."
    )
    kind.add_argument(
        "--event", metavar="COLUMN", help="Whether the event came, as 1 or 0, at the time that is the target."
    )
    train.add_argument("--weight", metavar="COLUMN", help="Each row's sample weight.")
    train.add_argument(
        "--exposure",
        metavar="COLUMN",
        help="What each row's expected target is proportional to, such as the years that a policy ran. Its "
        "logarithm is the base margin, also in predict.",
    )
    train.add_argument(
        "--groups",
        metavar="COLUMN",
        help="A label, such as a customer, whose rows no hold-out or fold divides.",
    )
    train.add_argument("--gam", action="store_true", help="Train a generalised additive model.")
    train.add_argument(
        "--output", required=needs_output, type=Path, metavar="MODEL", help="Where to save the model."
    )
    train.add_argument("--valid", metavar="FILE", help="A validation set, for scoring and early stopping.")
    train.add_argument(
        "--task",
        choices=_TASKS,
        help="By default, text, booleans or two distinct values mean classification, as do several targets "
        "of 0 and 1, unless --loss is for another task. Queries mean ranking, and --event survival.",
    )
    train.add_argument(
        "--no-score",
        action="store_true",
        help="Skip the second fit that gives a held-out score without --valid or early stopping.",
    )
    train.add_argument(
        "--checkpoint",
        type=Path,
        metavar="PATH",
        help="Save the fit's progress in this file. Running the same command again resumes from it.",
    )
    train.add_argument(
        "--checkpoint-every", type=_count, metavar="N", help="The rounds between checkpoints. By default 100."
    )
    flags.add_file_options(train)
    flags.add_parameters(train)


def _time(text: str) -> float:
    with suppress(ValueError):
        if (time := float(text)) >= 0:
            return time
    raise argparse.ArgumentTypeError(f"{text!r} is not valid: it must be a number of at least 0")


def _coverage(text: str) -> float:
    with suppress(ValueError):
        if 0 < (coverage := float(text)) < 1:
            return coverage
    raise argparse.ArgumentTypeError(f"{text!r} is not valid: it must be between 0 and 1, such as 0.9")


def _count(text: str) -> int:
    with suppress(ValueError):
        if (count := float(text)).is_integer() and count >= 1:
            return int(count)
    raise argparse.ArgumentTypeError(f"{text!r} is not valid: it must be a whole number such as 50000 or 5e4")
