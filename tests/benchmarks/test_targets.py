import pytest

from benchmarks.speed.measurement import Measurement, Measurements
from benchmarks.speed.targets import BytesPerCell, Growth, LeastMemory, LossGap, RoundCost, Seconds, Speedup


def one_run(field: str, values: dict[str, float | None]) -> Measurements:
    found = {name: Measurement(**{field: value}) for name, value in values.items()}
    for each in found.values():
        each.set_beside(found.get("tallyboost", Measurement()))
    return found


def test_one_slow_run_moves_the_spread_but_not_the_time() -> None:
    measurement = Measurement()
    for seconds in (2.0, 9.0, 1.0):
        measurement.add_run(seconds)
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
    assert Speedup(2, ("xgboost", "lightgbm")).judge(one_run("seconds", seconds)).status == status


@pytest.mark.parametrize(
    ("ours", "xgboost", "status"),
    [(0.9, 1.2, "met"), (1.009, 1.2, "met"), (1.011, 1.2, "missed"), (1, None, "incomplete")],
)
def test_loss_is_held_to_the_best_peer(ours: float, xgboost: float | None, status: str) -> None:
    losses = {"tallyboost": ours, "xgboost": xgboost, "catboost": 1.0, "lightgbm-quantized": 0.5}
    assert LossGap().judge(one_run("loss", losses)).status == status


@pytest.mark.parametrize(("under", "status"), [(0.1, "met"), (0.03, "missed")])
def test_round_cost(under: float, status: str) -> None:
    verdict = RoundCost("tallyboost", under).judge({"tallyboost": Measurement(time_ratio=1.05)})
    assert (verdict.value, verdict.status) == ("+5.0%", status)


@pytest.mark.parametrize(("ours", "status"), [(11.9, "met"), (12.1, "missed"), (None, "not run")])
def test_growth_and_seconds(ours: float | None, status: str) -> None:
    found = one_run("seconds", {"tallyboost": ours, "tallyboost-tenth": 1})
    assert Growth(12).judge(found).status == Seconds(12).judge(found).status == status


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
