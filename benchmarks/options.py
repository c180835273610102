"""Options that several commands share."""

import argparse
from collections.abc import Callable, Collection

Add = Callable[..., object]  # a parser's `add_argument`


def add_contender_options(add: Add) -> None:
    add("--only", type=lambda text: text.split(","), help="contenders, joined by commas")
    add("--skip", type=lambda text: text.split(","), help="contenders to leave out, likewise")


def add_data_options(add: Add) -> None:
    add("--quick", action="store_true", help="tiny shapes, to check that everything runs")
    add("--seed", type=int, default=0, help="of the generated data (default: 0)")


def add_timing_options(add: Add) -> None:
    add_data_options(add)
    add("--repeats", type=positive, help="timed runs of each contender (default: 3; if quick, 2)")


def repeats(options: argparse.Namespace) -> int:
    return options.repeats or (2 if options.quick else 3)


def chosen(kind: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    for name in given or ():
        if name not in known:
            raise SystemExit(f"Unknown {kind} {name!r}. Choose from {', '.join(known)}.")
    return given or list(known)


def contenders(options: argparse.Namespace, known: Collection[str]) -> list[str]:
    skipped = chosen("contender", options.skip, known) if options.skip else []
    return [name for name in chosen("contender", options.only, known) if name not in skipped]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)
