"""The CPU's shortcuts through a tree, none of which may change it."""

from tallyboost.backends.cpu.kernels import small_nodes
from tallyboost.backends.cpu.tree_kernels import CpuTreeKernels
from tests.problems import random_case, refusal
from tests.seeds import sweep


def arrays_of(model, arguments):
    fitted = model.fit(**arguments).model_
    return fitted.fingerprint(), fitted.gains.tolist(), fitted.covers.tolist()


@sweep(range(120), quick=range(30))
def test_summing_small_nodes_again_and_running_waves_at_once_give_the_stepwise_tree(monkeypatch, seed):
    model, arguments = random_case(seed, 600)
    if refusal(model, arguments["y"]):
        model.set_params(monotone_constraints=None, sketch="auto", subsample=0.5)
    model.set_params(max_depth=7, random_thresholds=[None, 1, 5][seed % 3], n_jobs=1 + seed % 2)
    monkeypatch.setattr(small_nodes, "max_rows", lambda n_bins: small_nodes.MAX_ROWS)
    quick = arrays_of(model, arguments)
    monkeypatch.setattr(small_nodes, "max_rows", lambda n_bins: -1)
    monkeypatch.setattr(CpuTreeKernels, "run_waves", lambda self: False)
    assert quick == arrays_of(model, arguments)
