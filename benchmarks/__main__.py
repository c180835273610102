"""The command line: `python -m benchmarks run | quality`."""

import argparse
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import joblib

from benchmarks.speed import report
from benchmarks.speed.contenders import TRAINERS
from benchmarks.speed.timing import measure
from benchmarks.speed.workloads import WORKLOADS


def run(options: argparse.Namespace) -> None:
    """Time tallyboost and its peers on generated data."""
    names = _chosen("workload", options.workloads, dict.fromkeys(each.name for each in WORKLOADS))
    contenders = _chosen("contender", options.only, TRAINERS)
    workloads = [
        each for name in names for each in WORKLOADS if (each.name, each.device) == (name, options.device)
    ]
    settings = {"repeats": options.repeats, "threads": options.threads, "seed": options.seed}

    results = []
    for workload in workloads:
        workload = replace(
            workload, contenders=tuple(name for name in workload.contenders if name in contenders)
        )
        workload = workload.quick() if options.quick else workload
        print(workload.title, flush=True)
        results.append(report.Result(workload, measure(workload, **settings)))
        if options.output:  # after each workload, so that an interrupted run keeps what it has
            document = {
                "settings": settings | {"quick": options.quick},
                "hardware": report.hardware(options.device),
                "versions": report.versions(),
                "results": [result.to_json() for result in results],
            }
            options.output.parent.mkdir(parents=True, exist_ok=True)
            options.output.write_text(json.dumps(document, indent=1) + "\n")
    print("", *results, sep="\n\n")


def quality(options: argparse.Namespace) -> None:
    """Compare test loss on real tables."""
    # Imported here because these need pandas, and `run` does not.
    from benchmarks.quality.comparison import collect, format_results
    from benchmarks.quality.libraries import LIBRARIES
    from benchmarks.quality.tables import load_tables

    tables = load_tables(options.folder)
    chosen = [tables[name] for name in _chosen("table", options.tables, tables)]
    results = collect(chosen, options.seeds, _chosen("library", options.only, LIBRARIES), options.cache)
    print("\nMean test loss, and its ratio to the better of XGBoost and LightGBM:\n")
    print(format_results(results))


def _add_run_options(add: Callable[..., object]) -> None:
    add("workloads", nargs="*", metavar="workload", help="dense, binary, leafwise or binning (default: all)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--quick", action="store_true", help="tiny shapes, to check that everything runs")
    add("--repeats", type=_positive, default=3, help="timed runs of each contender (default: 3)")
    add("--threads", type=_positive, default=joblib.cpu_count(), help="default: every core")
    add("--seed", type=int, default=0, help="of the generated data (default: 0)")
    add("--output", type=Path, metavar="FILE.json")


def _add_quality_options(add: Callable[..., object]) -> None:
    add("folder", type=Path, help="holds NAME.parquet files, and a datasets.json of tasks and targets")
    add("tables", nargs="*", metavar="table", help="default: all; not straight after --seeds")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one split for each (default: 0 1 2)")
    add("--cache", type=Path, metavar="FILE.json", help="keeps the peers' losses between runs")


COMMANDS = {"run": (run, _add_run_options), "quality": (quality, _add_quality_options)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("command", choices=COMMANDS, help="`run` compares speed, and `quality` test loss")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see COMMAND --help")
    chosen = parser.parse_args(arguments)
    action, add_options = COMMANDS[chosen.command]

    # Not a subparser, which would refuse table names that follow an option.
    parser = argparse.ArgumentParser(prog=f"{parser.prog} {chosen.command}", description=action.__doc__)
    add_options(parser.add_argument)
    parser.add_argument("--only", type=lambda text: text.split(","), help="contenders, joined by commas")
    action(parser.parse_intermixed_args(chosen.options))


def _chosen(kind: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    for name in given or ():
        if name not in known:
            raise SystemExit(f"Unknown {kind} {name!r}. Choose from {', '.join(known)}.")
    return given or list(known)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


if __name__ == "__main__":
    main()
