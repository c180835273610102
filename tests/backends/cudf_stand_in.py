"""The part of cuDF's interface that the frame reader uses, over pandas, with columns on the GPU."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa


class Series:
    __module__ = "cudf.core.series"

    def __init__(self, series, cupy):
        self._series, self._cupy = series, cupy
        self.dtype = getattr(series.dtype, "numpy_dtype", series.dtype)  # cuDF's plain types hold nulls
        self.null_count = int(series.isna().sum())

    @property
    def values(self):
        if self.null_count:
            raise ValueError("Column must have no nulls.")
        return self._cupy.asarray(self._series.to_numpy(self.dtype))

    def fillna(self, value):
        return Series(self._series.fillna(value), self._cupy)

    def isna(self):
        return Series(self._series.isna(), self._cupy)

    def astype(self, dtype):
        return Series(self._series.astype(dtype), self._cupy)

    def factorize(self):
        codes, levels = self._series.factorize()
        return self._cupy.asarray(codes.astype(np.int16)), SimpleNamespace(
            to_arrow=lambda: pa.array(list(levels))
        )


class DataFrame:
    __module__ = "cudf.core.dataframe"
    ndim = 2

    def __init__(self, frame, cupy):
        self._frame, self._cupy = frame, cupy
        self.columns, self.iloc = frame.columns, self

    def __len__(self):
        return len(self._frame)

    def __getitem__(self, key):
        return Series(self._frame.iloc[key], self._cupy)


as_cudf = DataFrame
