"""From a recording to the dict that users get. docs/profiling.md describes its keys."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from tallyboost.phases import ROUND, Cost, Phase, Step
from tallyboost.profiling import advice, depths
from tallyboost.profiling.recorder import Recording
from tallyboost.training.memory_plan import MemoryPlan

WORKERS = Step("cluster", "workers")
"""The client's wait for its workers."""
COSTS: tuple[Cost, ...] = get_args(Cost)


def report(recording: Recording, memory: MemoryPlan) -> dict[str, Any]:
    team, on_gpu = list(recording.workers.values()) or [recording], memory.device != "cpu"
    seconds = _with_workers(recording) if recording.workers else recording.seconds
    phases = _phases(seconds, recording.wall)
    if on_gpu:
        for phase, own in phases.items():
            own |= _costs(team, phase)
    bottleneck, *notes = advice.findings(phases, recording.wall, on_gpu)
    return {
        "device": memory.device,
        "rounds": team[0].calls[ROUND],
        "trees": team[0].n_trees,
        "seconds": recording.wall,
        "unaccounted_seconds": seconds.get(ROUND, 0.0),
        "phases": phases,
        "depths": _depths(team),
        "memory": {"peak_bytes": memory.peak, "planned_bytes": memory.total},
        "cuda": _costs(team) if on_gpu else None,
        "workers": {
            address: {phase: spent["seconds"] for phase, spent in _phases(own.seconds, own.wall).items()}
            for address, own in recording.workers.items()
        },
        "bottleneck": bottleneck,
        "notes": notes,
    }


def _with_workers(client: Recording) -> dict[Step, float]:
    """Put the workers' mean in the place of the client's wait. Their callbacks only wait for the client's."""
    seconds = defaultdict(float, client.seconds)
    for worker in client.workers.values():
        for step, own in worker.seconds.items():
            if step.phase != "callbacks":
                seconds[step] += own / len(client.workers)
                seconds[WORKERS] -= own / len(client.workers)
    seconds[WORKERS] = max(seconds[WORKERS], 0.0)
    return seconds


def _phases(seconds: Mapping[Step, float], wall: float) -> dict[Phase, dict[str, Any]]:
    phases = {}
    for phase in get_args(Phase):
        steps = {step.name: own for step, own in seconds.items() if step.phase == phase}
        if steps and phase != ROUND.phase:
            total = sum(steps.values())
            phases[phase] = {"seconds": total, "share": total / wall, "steps": steps}
    return phases


def _costs(team: list[Recording], phase: Phase | None = None) -> dict[str, int]:
    totals: dict[str, int] = dict.fromkeys(COSTS, 0)
    for recording in team:
        for (step, cost), amount in recording.costs.items():
            totals[cost] += amount if phase in (None, step.phase) else 0
    return totals


def _depths(team: list[Recording]) -> list[dict[str, Any]]:
    """All workers grow the same trees."""
    means = np.mean([own.depths.totals for own in team], axis=0).tolist()
    return [
        {"depth": depth, "nodes": round(nodes), "seconds": sum(own)}
        | dict(zip(depths.PHASES, own, strict=True))
        for depth, (nodes, *own) in enumerate(means)
    ]
