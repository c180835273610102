"""`python -m benchmarks variants`.

Each comparison is a module with its default `TABLES`, its `CONTENDERS`, and a function `compare`. It may have
`TASKS` of its own, and make a table called "generated".
"""

import argparse
from importlib import import_module
from pathlib import Path

import joblib

from benchmarks.options import Add, add_contender_options, chosen, contenders, positive

COMPARISONS = ("distribution", "gam", "ranking", "survival")


def variants(options: argparse.Namespace) -> None:
    """Compare a variant model with its best-known peer, on real tables."""
    from benchmarks.quality.tables import TASKS, load_tables  # it needs pandas, and `run` does not

    if options.pairs and options.variant != "gam":
        raise SystemExit("--pairs is for the gam comparison.")
    comparison = import_module(f"benchmarks.variants.{options.variant}")
    tables = load_tables(options.folder, getattr(comparison, "TASKS", TASKS))
    if hasattr(comparison, "generated") and "generated" in (options.tables or comparison.TABLES):
        tables["generated"] = comparison.generated(options.seed)
    named = [tables[name] for name in chosen("table", options.tables or list(comparison.TABLES), tables)]
    names, own = contenders(options, comparison.CONTENDERS), {"pairs": options.pairs} if options.pairs else {}
    print(comparison.compare(named, names, options.threads, options.seed, **own))


def add_variants_options(add: Add) -> None:
    add("variant", choices=COMPARISONS)
    add("folder", type=Path, help="holds NAME.parquet files, and a datasets.json of tasks and targets")
    add("tables", nargs="*", metavar="table", help="default: those in docs/benchmarks.md")
    add("--pairs", type=int, nargs="+", help="a GAM's pairs: one comparison for each (default: 0 10)")
    add("--threads", type=positive, default=joblib.cpu_count(), help="default: every core")
    add("--seed", type=int, default=0, help="of the split (default: 0)")
    add_contender_options(add)
