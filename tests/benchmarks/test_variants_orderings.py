import json

import numpy as np
import pandas as pd

from benchmarks.__main__ import main
from tests.orderings.tables import make_queries


def test_the_ranker_is_scored_on_held_out_queries(tmp_path, capsys):
    X, y, _ = make_queries()
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, q=np.arange(len(y)) % 30)
    table.to_parquet(tmp_path / "lists.parquet")
    described = {"task": "ranking", "target": ["y"], "group": "q"}
    (tmp_path / "datasets.json").write_text(json.dumps({"lists": described}))
    main(["variants", "ranking", str(tmp_path), "lists", "--only", "tallyboost,lightgbm"])
    ours, theirs = (float(row.split("|")[3]) for row in capsys.readouterr().out.splitlines()[-2:])
    assert 0.75 < theirs < ours + 0.03 < 1
