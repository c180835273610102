"""The command line: `python -m benchmarks run | quality | cluster`."""

import argparse
import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import joblib

from benchmarks.speed import report
from benchmarks.speed.contenders import TRAINERS, VARIANTS
from benchmarks.speed.serving import PREDICTORS
from benchmarks.speed.timing import measure
from benchmarks.speed.workloads import WORKLOADS

NAMES = tuple(dict.fromkeys(workload.name for workload in WORKLOADS))


def run(options: argparse.Namespace) -> None:
    """Time tallyboost and its peers on generated data."""
    names = _chosen("workload", options.workloads, NAMES)
    contenders = _contenders(options, TRAINERS | VARIANTS | PREDICTORS)
    caps = dict(options.cap)
    _chosen("contender", list(caps), TRAINERS)
    workloads = [
        each for name in names for each in WORKLOADS if (each.name, each.device) == (name, options.device)
    ]
    settings = {"repeats": options.repeats, "threads": options.threads, "seed": options.seed, "caps": caps}
    settings["with_memory"] = not options.no_memory

    results = []
    for workload in workloads:
        workload = workload.only(contenders)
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
    from benchmarks.quality.tables import PLAIN_TASKS, load_tables

    tables = load_tables(options.folder)
    chosen = [tables[name] for name in _chosen("table", options.tables, tables)]
    results = collect(chosen, options.seeds, _contenders(options, LIBRARIES), options.cache)
    plain = {name: losses for name, losses in results.items() if tables[name].task in PLAIN_TASKS}
    others = {name: losses for name, losses in results.items() if name not in plain}
    print("\nMean test loss, and its ratio to the better of XGBoost and LightGBM:")
    if plain:
        print(f"\n{format_results(plain)}")
    if others:
        print(f"\nSeveral outputs, labels and counts:\n\n{format_results(others, with_mean=False)}")


def cluster(options: argparse.Namespace) -> None:
    """Time two Dask workers against two threads, and count what they exchange."""
    from benchmarks.cluster import DENSE, compare  # it needs Dask

    print(compare(DENSE.quick() if options.quick else DENSE, options.repeats, options.seed))


def _add_contender_options(add: Callable[..., object]) -> None:
    add("--only", type=lambda text: text.split(","), help="contenders, joined by commas")
    add("--skip", type=lambda text: text.split(","), help="contenders to leave out, likewise")


def _add_timing_options(add: Callable[..., object]) -> None:
    add("--quick", action="store_true", help="tiny shapes, to check that everything runs")
    add("--repeats", type=_positive, default=3, help="timed runs of each contender (default: 3)")
    add("--seed", type=int, default=0, help="of the generated data (default: 0)")


def _add_run_options(add: Callable[..., object]) -> None:
    add("workloads", nargs="*", metavar="workload", help=f"{', '.join(NAMES)} (default: all)")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    _add_timing_options(add)
    add("--threads", type=_positive, default=joblib.cpu_count(), help="default: every core")
    add(
        "--cap", type=_cap, action="append", default=[], metavar="CONTENDER=ROUNDS",
        help="stop it after so many rounds, estimate its whole time and give no loss; may be repeated",
    )  # fmt: skip
    add("--no-memory", action="store_true", help="skip the further run that measures peak memory")
    add("--output", type=Path, metavar="FILE.json")
    _add_contender_options(add)


def _add_quality_options(add: Callable[..., object]) -> None:
    add("folder", type=Path, help="holds NAME.parquet files, and a datasets.json of tasks and targets")
    add("tables", nargs="*", metavar="table", help="default: all; not straight after --seeds")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one split for each (default: 0 1 2)")
    add("--cache", type=Path, metavar="FILE.json", help="keeps the peers' losses between runs")
    _add_contender_options(add)


COMMANDS = {
    "run": (run, _add_run_options),
    "quality": (quality, _add_quality_options),
    "cluster": (cluster, _add_timing_options),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "command",
        choices=COMMANDS,
        help="`run` compares speed, `quality` test loss, and `cluster` Dask with threads",
    )
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see COMMAND --help")
    chosen = parser.parse_args(arguments)
    action, add_options = COMMANDS[chosen.command]

    # Not a subparser, which would refuse table names that follow an option.
    parser = argparse.ArgumentParser(prog=f"{parser.prog} {chosen.command}", description=action.__doc__)
    add_options(parser.add_argument)
    action(parser.parse_intermixed_args(chosen.options))


def _chosen(kind: str, given: list[str] | None, known: Collection[str]) -> list[str]:
    for name in given or ():
        if name not in known:
            raise SystemExit(f"Unknown {kind} {name!r}. Choose from {', '.join(known)}.")
    return given or list(known)


def _contenders(options: argparse.Namespace, known: Collection[str]) -> list[str]:
    skipped = _chosen("contender", options.skip, known) if options.skip else []
    return [name for name in _chosen("contender", options.only, known) if name not in skipped]


def _cap(text: str) -> tuple[str, int]:
    name, _, rounds = text.partition("=")
    if not rounds.isdecimal() or int(rounds) < 2:
        raise argparse.ArgumentTypeError(f"needs a name and at least 2 rounds, as in xgboost=10, not {text}")
    return name, int(rounds)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


if __name__ == "__main__":
    main()
