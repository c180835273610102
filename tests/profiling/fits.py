import tallyboost as tb
from tests.problems import estimator, make_problem

X, y = make_problem("regression", 600)
EVAL_SET = [(X[:99], y[:99])]


def profiled(*callbacks, task="regression", **parameters):
    """Return an estimator, and its profiler."""
    profiler = tb.callbacks.Profiler()
    return estimator(task, callbacks=[profiler, *callbacks], **parameters), profiler


def seconds_of(report):
    return {phase: own["seconds"] for phase, own in report["phases"].items()}


def accounted(report):
    return sum(seconds_of(report).values()) + report["unaccounted_seconds"]
