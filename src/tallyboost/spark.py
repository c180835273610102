"""Predictions for a Spark data frame."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

try:
    from pyspark.sql import DataFrame
    from pyspark.sql.pandas.types import from_arrow_type
    from pyspark.sql.types import StructField, StructType
except ImportError as error:
    raise ImportError(
        'tallyboost.spark needs PySpark: install tallyboost\'s extra `spark` (pip install ".[spark]")'
    ) from error

from tallyboost.data.inputs.table import some_names
from tallyboost.estimators.base import TallyEstimator
from tallyboost.estimators.serving import blank_result, for_this_machine

__all__ = ["predict"]


def predict(
    estimator: TallyEstimator, frame: DataFrame, *, method: str = "predict", output: str = "prediction"
) -> DataFrame:
    """Return `frame` with a column `output`, which lazily gets the result of the estimator's `method`.

    Features are found by name. A model without names takes all columns, in order. A result with several
    values for each row, as of "predict_proba", is an array. Each executor gets the model once.
    """
    if not isinstance(frame, DataFrame):
        raise TypeError(f"frame must be a Spark data frame, not a {type(frame).__name__}")
    blank = _as_arrow(blank_result(estimator, method))
    names = list(getattr(estimator, "feature_names_in_", frame.columns))
    if absent := [name for name in names if name not in frame.columns]:
        raise ValueError(
            f"the model needs {some_names(absent)}, but the frame has {some_names(frame.columns)}"
        )
    if len(names) != estimator.n_features_in_:
        raise ValueError(
            f"the model has no column names, so it takes exactly {estimator.n_features_in_} columns, in "
            f"order, but the frame has {len(names)}"
        )
    if output.lower() in map(str.lower, frame.columns):
        raise ValueError(f"the frame has a column {output!r} already: pass another name as output")
    context = frame.sparkSession.sparkContext
    sent = for_this_machine(copy(estimator), int(context.getConf().get("spark.task.cpus", "1")))
    shared = context.broadcast(sent.set_params(callbacks=None))
    numbered = frame.toDF(*map(str, range(len(frame.columns))))  # Spark would parse a dot in a name
    schema = StructType([*numbered.schema.fields, StructField("result", from_arrow_type(blank.type))])
    positions = {name: frame.columns.index(name) for name in names}
    scored = numbered.mapInArrow(partial(_with_results, shared, method, positions), schema)
    return scored.toDF(*frame.columns, output)


def _with_results(
    shared: Any, method: str, positions: dict[str, int], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    call = getattr(shared.value, method)
    for batch in filter(len, batches):
        X = pa.table({name: batch.column(position) for name, position in positions.items()})
        yield batch.append_column("result", _as_arrow(call(X)))


def _as_arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    cells = _as_arrow(values.reshape(-1, *values.shape[2:]))
    return pa.ListArray.from_arrays(pa.array(np.arange(len(values) + 1) * values.shape[1], pa.int32()), cells)
