"""`python -m benchmarks tfidf`: time, memory and test loss on the TF-IDF of real texts."""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import joblib
import numpy as np

from benchmarks.options import Add, add_contender_options, chosen, contenders, positive
from benchmarks.scoring import loss
from benchmarks.speed.memory import resident_growth
from benchmarks.text import format_number, format_table

TERMS = 50_000
SETTINGS = {"learning_rate": 0.1, "max_depth": 6}
MORE_ROUNDS = 4
"""tallyboost may take so many times a peer's rounds to reach its loss."""
_WARM_UP_ROWS, _WARM_UP_TERMS = 500, 3000


class Corpus(NamedTuple):
    X: Any
    y: np.ndarray
    test_X: Any
    test_y: np.ndarray


class Outcome(NamedTuple):
    rounds: int
    seconds: float
    growth: float | None
    loss: float


def _tallyboost(**options: Any) -> Any:
    import tallyboost as tb

    return tb.TallyClassifier(**options, device="cpu")


def _lightgbm(**options: Any) -> Any:
    import lightgbm

    return lightgbm.LGBMClassifier(**options, num_leaves=2 ** options["max_depth"], verbose=-1)


def _xgboost(**options: Any) -> Any:
    import xgboost

    return xgboost.XGBClassifier(**options)


BY_CLASS = "tallyboost-by-class"
OURS = {"tallyboost": _tallyboost, BY_CLASS: partial(_tallyboost, multi_strategy="one_output_per_tree")}
CONTENDERS: dict[str, Callable[..., Any]] = {**OURS, "lightgbm": _lightgbm, "xgboost": _xgboost}


def tfidf(options: argparse.Namespace) -> None:
    """Compare time, memory and test loss on the TF-IDF of real texts."""
    entries = json.loads((options.folder / "datasets.json").read_text())
    tables = {name: entry for name, entry in entries.items() if entry["task"] == "text_corpus"}
    rows = [["corpus", "contender", "rounds", "time", "memory growth", "test log loss"]]
    for name in chosen("table", options.tables, tables):
        corpus = _vectorised(options.folder / f"{name}.parquet", tables[name], options.seed)
        for label, (rounds, seconds, growth, test_loss) in _compare(corpus, options):
            mebibytes = format_number(growth and growth / 2**20, ".0f")
            cells = f"{seconds:.2f} s", mebibytes and f"{mebibytes} MiB", f"{test_loss:.3f}"
            rows.append([name, label, str(rounds), *cells])
            print(", ".join(rows[-1]), flush=True)
    print(f"\n{format_table(rows)}")


def add_tfidf_options(add: Add) -> None:
    add("folder", type=Path, help="holds NAME.parquet files, and a datasets.json of tasks and targets")
    add("tables", nargs="*", metavar="table", help="default: all whose task is text_corpus")
    add("--rounds", type=positive, default=100, help="default: 100")
    add("--repeats", type=positive, default=3, help="timed runs of each contender (default: 3)")
    add("--threads", type=positive, default=joblib.cpu_count(), help="default: every core")
    add("--seed", type=int, default=0, help="of the split (default: 0)")
    add_contender_options(add)


def _vectorised(path: Path, entry: dict[str, Any], seed: int) -> Corpus:
    """Hold out a fifth of the texts, and weigh the commonest words and pairs of words of the others."""
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import train_test_split

    table = pd.read_parquet(path)
    texts, classes = (
        table[entry["text"]].astype(str).agg(" ".join, axis=1),
        table[entry["target"][0]].factorize(sort=True)[0],
    )
    train, test, y, test_y = train_test_split(
        texts, classes, test_size=0.2, stratify=classes, random_state=seed
    )
    terms = TfidfVectorizer(max_features=TERMS, ngram_range=(1, 2), dtype=np.float32)
    return Corpus(terms.fit_transform(train), y, terms.transform(test), test_y)


def _compare(corpus: Corpus, options: argparse.Namespace) -> Iterator[tuple[str, Outcome]]:
    """Give each contender the same rounds. Then give ours the fewest that reach each peer's test loss."""
    names = [name for name in contenders(options, CONTENDERS) if name != BY_CLASS or corpus.y.max() > 1]
    goals = {}
    for name in names:
        try:
            outcome = _median(name, corpus, options.rounds, options)
        except ImportError as error:
            print(f"{name} not run: {error}", flush=True)
            continue
        goals |= {} if name in OURS else {name: outcome.loss}
        yield name, outcome
    for name in [name for name in names if name in OURS and goals]:
        model = OURS[name](**SETTINGS, n_estimators=MORE_ROUNDS * options.rounds, n_jobs=options.threads)
        stages = model.fit(corpus.X, corpus.y).staged_predict_proba(corpus.test_X)
        losses = np.array([loss("multiclass", corpus.test_y, stage) for stage in stages])
        for peer, goal in goals.items():
            if losses.min() > goal:
                print(f"{name} does not reach {peer}'s loss in {len(losses)} rounds", flush=True)
            else:
                rounds = int(np.argmax(losses <= goal)) + 1
                yield f"{name}, to {peer}'s loss", _median(name, corpus, rounds, options)


def _median(name: str, corpus: Corpus, rounds: int, options: argparse.Namespace) -> Outcome:
    """Give each run a process of its own, so that none can use the memory that another has left."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        run = partial(pool.submit, _fit, CONTENDERS[name], corpus, rounds, options.threads)
        runs = [run().result() for _ in range(options.repeats)]
    growth = runs[0].growth and median(run.growth for run in runs)
    return runs[0]._replace(seconds=median(run.seconds for run in runs), growth=growth)


def _fit(make: Callable[..., Any], corpus: Corpus, rounds: int, threads: int) -> Outcome:
    make = partial(make, **SETTINGS, n_jobs=threads)
    make(n_estimators=2).fit(corpus.X[:_WARM_UP_ROWS, :_WARM_UP_TERMS], corpus.y[:_WARM_UP_ROWS])
    model, growth, start = make(n_estimators=rounds), resident_growth(), time.perf_counter()
    model.fit(corpus.X, corpus.y)
    seconds, grown = time.perf_counter() - start, growth and growth()
    return Outcome(
        rounds, seconds, grown, loss("multiclass", corpus.test_y, model.predict_proba(corpus.test_X))
    )
