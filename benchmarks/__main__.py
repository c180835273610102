"""The command line: `python -m benchmarks COMMAND`."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.gpu_check.command import add_gpu_check_options, add_record_options, gpu_check, record
from benchmarks.options import (
    Add,
    add_contender_options,
    add_data_options,
    add_timing_options,
    chosen,
    contenders,
    repeats,
)
from benchmarks.speed import commands as speed
from benchmarks.speed.tfidf import add_tfidf_options, tfidf
from benchmarks.speed.workloads import DENSE
from benchmarks.variants.command import add_variants_options, variants


def quality(options: argparse.Namespace) -> None:
    """Compare test loss on real tables."""
    # Imported here because these need pandas, and `run` does not.
    from benchmarks.quality import accuracy, defaults
    from benchmarks.quality.tables import PLAIN_TASKS, TASKS, load_tables

    tables = load_tables(options.folder, (*TASKS, *["text_corpus"] * options.text))
    if options.equal_settings:
        return _at_equal_settings(options, [tables[name] for name in chosen("table", options.tables, tables)])
    if options.seeds:
        raise SystemExit("--seeds applies only with --equal-settings.")
    plain = [
        n for n, table in tables.items() if table.task in PLAIN_TASKS and bool(table.prose) == options.text
    ]
    named = [tables[name] for name in chosen("table", options.tables, plain)]
    figures = defaults.collect(named, contenders(options, defaults.LIBRARIES), options.cache)
    print(
        "\nTest loss and CPU time over CatBoost's:",
        accuracy.by_table(figures),
        accuracy.summary(figures),
        sep="\n\n",
    )


def _at_equal_settings(options: argparse.Namespace, named: list[Any]) -> None:
    from benchmarks.quality.comparison import collect, format_results
    from benchmarks.quality.libraries import LIBRARIES
    from benchmarks.quality.tables import PLAIN_TASKS

    tables = {table.name: table for table in named}
    results = collect(named, options.seeds or [0, 1, 2], contenders(options, LIBRARIES), options.cache)
    plain = {name: losses for name, losses in results.items() if tables[name].task in PLAIN_TASKS}
    others = {name: losses for name, losses in results.items() if name not in plain}
    print("\nMean test loss, and its ratio to the better of XGBoost and LightGBM:")
    if plain:
        print(f"\n{format_results(plain)}")
    if others:
        print(f"\nSeveral outputs, labels and counts:\n\n{format_results(others, with_mean=False)}")


def cluster(options: argparse.Namespace) -> None:
    """Time two Dask workers against two threads, and count what they exchange."""
    from benchmarks.cluster import compare  # it needs Dask

    print(compare(DENSE.quick() if options.quick else DENSE, repeats(options), options.seed))


def floor(options: argparse.Namespace) -> None:
    """Time the histogram kernel against a bare loop."""
    from benchmarks.floor import compare  # it imports tallyboost, which `run` leaves to its workers

    print(compare(DENSE.quick() if options.quick else DENSE, options.seed))


def _add_quality_options(add: Add) -> None:
    add("folder", type=Path, help="holds NAME.parquet files, and a datasets.json of tasks and targets")
    add("tables", nargs="*", metavar="table", help="default: all; not straight after --seeds")
    add(
        "--equal-settings", action="store_true", help="give all libraries one rate and depth, and an eval set"
    )
    add("--text", action="store_true", help="take the tables with free text, which CatBoost is told of")
    add("--seeds", type=int, nargs="+", help="one split for each (default: 0 1 2)")
    add("--cache", type=Path, metavar="FILE.json", help="keeps the peers' figures between runs")
    add_contender_options(add)


COMMANDS = {
    "run": (speed.run, speed.add_run_options),
    "compare": (speed.compare, speed.add_compare_options),
    "fingerprints": (speed.fingerprints, speed.add_fingerprints_options),
    "gpu-check": (gpu_check, add_gpu_check_options),
    "record": (record, add_record_options),
    "progress": (speed.progress, speed.add_progress_options),
    "quality": (quality, _add_quality_options),
    "variants": (variants, add_variants_options),
    "tfidf": (tfidf, add_tfidf_options),
    "cluster": (cluster, add_timing_options),
    "floor": (floor, add_data_options),
}


def main(arguments: Sequence[str] | None = None) -> int:
    summaries = [f"  {name:14}{action.__doc__.partition('.')[0]}" for name, (action, _) in COMMANDS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="\n".join(summaries),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see COMMAND --help")
    given = parser.parse_args(arguments)
    action, add_options = COMMANDS[given.command]

    # Not a subparser, which would refuse table names that follow an option.
    parser = argparse.ArgumentParser(prog=f"{parser.prog} {given.command}", description=action.__doc__)
    add_options(parser.add_argument)
    return action(parser.parse_intermixed_args(given.options)) or 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that the tables are removed
    sys.exit(main())
