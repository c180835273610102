import pytest

from benchmarks.speed.targets import (
    BytesPerCell,
    LeastMemory,
    LossGap,
    Measurement,
    Measurements,
    MetricCost,
    RoundShare,
    Speedup,
)


def timed(seconds: dict[str, float]) -> Measurements:
    return {name: Measurement([value]) for name, value in seconds.items()}


def test_one_slow_run_moves_the_spread_but_not_the_time() -> None:
    measurement = Measurement([2.0, 9.0, 1.0])
    assert (measurement.seconds, measurement.spread) == (2.0, 4.0)


@pytest.mark.parametrize(
    ("seconds", "status"),
    [
        ({"tallyboost": 1, "xgboost": 2, "lightgbm": 5, "lightgbm-quantized": 1}, "met"),
        ({"tallyboost": 1, "xgboost": 5, "lightgbm": 1.9}, "missed"),
        ({"tallyboost": 1, "xgboost": 5}, "incomplete"),
        ({"tallyboost": 1, "xgboost": 1}, "missed"),
        ({"tallyboost": 1}, "not run"),
        ({"xgboost": 1, "lightgbm": 1}, "not run"),
    ],
)
def test_speedup_is_over_the_fastest_named_peer(seconds: dict[str, float], status: str) -> None:
    assert Speedup(2, ("xgboost", "lightgbm")).judge(timed(seconds)).status == status


@pytest.mark.parametrize(("ours", "status"), [(0.9, "met"), (1.009, "met"), (1.011, "missed")])
def test_loss_is_held_to_the_best_peer(ours: float, status: str) -> None:
    losses = {"tallyboost": ours, "xgboost": 1.2, "catboost": 1.0, "lightgbm-quantized": 0.5}
    assert LossGap().judge({name: Measurement([1], loss) for name, loss in losses.items()}).status == status


@pytest.mark.parametrize(("under", "status"), [(0.1, "met"), (0.03, "missed"), (None, "")])
def test_metric_cost(under: float | None, status: str) -> None:
    rounds = {"tallyboost": [1.05, 2.1, 3.15, 9], "tallyboost-no-eval": [1, 2, 3, 1]}  # drift, and one stall
    verdict = MetricCost(under).judge({name: Measurement(rounds=each) for name, each in rounds.items()})
    assert (verdict.value, verdict.status) == ("+5.0%", status)


def test_round_share() -> None:
    measurements = {"tallyboost": Measurement(rounds=[2, 4]), "sampled": Measurement(rounds=[1, 2])}
    assert RoundShare("sampled").judge(measurements).value == "50%"
    assert RoundShare("absent").judge(measurements).status == "not run"


def test_a_capped_peer_leaves_the_loss_check_incomplete() -> None:
    measurements = {name: Measurement([1], loss=1) for name in ("tallyboost", "xgboost")}
    assert LossGap().judge(measurements | {"catboost": Measurement([1], capped_at=5)}).status == "incomplete"


@pytest.mark.parametrize(("ours", "status"), [(1.5, "met"), (1.51, "missed"), (None, "not run")])
def test_bytes_per_cell(ours: float | None, status: str) -> None:
    assert BytesPerCell(1.5).judge({"tallyboost": Measurement(bytes_per_cell=ours)}).status == status


@pytest.mark.parametrize(
    ("peaks", "status"),
    [
        ((9, 10, 30), "met"),
        ((10, 30, 10), "missed"),
        ((9, 10, None), "incomplete"),
        ((9, None, None), "not run"),
    ],
)
def test_memory_is_held_to_the_leanest_peer(peaks: tuple[int | None, ...], status: str) -> None:
    names = ("tallyboost", "xgboost", "lightgbm")
    measurements = {name: Measurement(peak_bytes=peak) for name, peak in zip(names, peaks, strict=True)}
    assert LeastMemory(names[1:]).judge(measurements).status == status
