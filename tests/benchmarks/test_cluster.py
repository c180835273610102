import re
from dataclasses import replace

from benchmarks.cluster import compare
from benchmarks.speed.workloads import DENSE


def test_the_cluster_benchmark_counts_a_trees_histograms():
    report = compare(replace(DENSE, rows=2000, columns=20, rounds=3, max_depth=2), repeats=1, seed=0)
    assert "The models are the same" in report
    assert re.search(r"MB reduced +\| 0.2 ", report)  # two histograms of 20 features, at 4 KiB each
