"""The public `Dataset`, which holds rows that are binned once for many fits."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import EllipsisType
from typing import Any, Self

import numpy as np

from tallyboost import params
from tallyboost.data import storage
from tallyboost.data.binning.binner import BinnedTable
from tallyboost.data.building import Binning
from tallyboost.data.examples import Examples, RawExamples
from tallyboost.data.files.options import Options
from tallyboost.data.inputs.meta_info import MetaInfo
from tallyboost.data.inputs.vectors import is_fixed_width_text
from tallyboost.params import aliases

_subclass_finders: list[Callable[[Any], type["Dataset"] | None]] = []


def register_subclass(find: Callable[[Any], type["Dataset"] | None]) -> None:
    """Let a higher layer add a kind of input: if `find(X)` returns a subclass, `Dataset(X)` makes that."""
    _subclass_finders.append(find)


class Dataset:
    """A table binned once, for any number of fits and eval sets.

    It keeps one byte for each cell on `device`, and copies of `y`, `sample_weight` and `base_margin`.
    Of a wide matrix that is mostly zeros, it keeps four bytes for each of the other cells.
    `qid` has each row's query for a `TallyRanker`, or names the column of `X` that does.
    `max_bin`, `categorical_features`, `text_features`, `device` and `n_jobs` are as for the estimators.
    An eval set needs the training set's bins: pass that set as `reference`.
    Cuts follow the weights given here, and not a later fit's `sample_weight` or `class_weight`.

    `memory_limit` bounds what the Dataset takes on `device`, and is by default half of what is free.
    Bins that do not fit are paged: from a temporary file on the CPU, and from host memory on a GPU.
    """

    _examples: Examples

    def __new__(cls, *arguments: Any, **options: Any) -> "Dataset":
        if cls is not Dataset:
            return object.__new__(cls)
        aliases.check(options, ())
        X = arguments[0] if arguments else options.get("X")
        return object.__new__(next(filter(None, (find(X) for find in _subclass_finders)), cls))

    def __init__(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        max_bin: int = params.MAX_BINS,
        categorical_features: Sequence[str | int] | None = None,
        reference: "Dataset | None" = None,
        *,
        qid: Any = None,
        text_features: Sequence[str | int] | str | None = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        if isinstance(X, Dataset):
            raise TypeError("X is a Dataset already: pass it to fit, with a new y or weights if needed")
        options = _checked_options(
            max_bin, categorical_features, text_features, reference, device, n_jobs, memory_limit
        )
        self._bin(RawExamples(X, MetaInfo(y, sample_weight, base_margin, qid=qid)), options)

    def _bin(self, raw: RawExamples, options: Binning) -> None:
        given = raw.read()
        owned = given.info.map_items(lambda name, array: _owned(array, getattr(raw.info, name)))
        given = replace(given, info=owned)
        self._examples = options.build(given)

    @classmethod
    def from_batches(
        cls,
        make_batches: Callable[[], Iterable[Sequence[Any]]],
        *,
        max_bin: int = params.MAX_BINS,
        categorical_features: Sequence[str | int] | None = None,
        reference: "Dataset | None" = None,
        text_features: Sequence[str | int] | str | None = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
    ) -> Self:
        """Bin rows that need never be in memory together, as `Dataset` would bin them all at once.

        `make_batches()` returns a fresh iterator of `(X, y[, weight[, qid]])`. It is called more than
        once, and must give the same rows each time.
        """
        options = _checked_options(
            max_bin, categorical_features, text_features, reference, device, n_jobs, memory_limit
        )
        given = Examples.of_batches(make_batches, categorical_features, reference is None, memory_limit)
        return cls._of(options.build(given))

    @classmethod
    def from_files(
        cls,
        path_or_glob: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        target: str | Sequence[str] | EllipsisType | None = ...,
        *,
        weight: str | None = None,
        qid: str | None = None,
        max_bin: int = params.MAX_BINS,
        categorical_features: Sequence[str | int] | None = None,
        reference: "Dataset | None" = None,
        text_features: Sequence[str | int] | str | None = "auto",
        device: str = "auto",
        n_jobs: int | None = None,
        memory_limit: int | str | None = None,
        **reading: Any,
    ) -> Self:
        """Bin CSV, Parquet, Feather, Excel or LibSVM files in batches: a file, a folder, a pattern or a list.

        `target` names the column of `y`, or several, `weight` that of the weights and `qid` that of the
        queries. The other columns are the features, but for those that `ignore` lists. Their types are those
        of `reference`, or else follow from all rows of all files.
        A target that `categorical_features` lists is read as labels, whatever they look like.
        LibSVM files hold their own labels and queries, so leave `target`, `weight` and `qid` out for them.

        Where a CSV file can be read in two ways, an error or a warning names the keyword that settles it:
        `header`, `sheet`, `skip_lines`, `separator`, `encoding`, `decimal`, `day_first`, `missing`,
        `not_missing`, `keep_empty_rows`, `allow_ragged` or `merge_case`. See `docs/files.md`.
        """
        from tallyboost.data.file_examples import bin_files  # PyArrow is slow to import

        params.check(categorical_features=categorical_features)  # which here may also list the target
        binning = _checked_options(max_bin, None, text_features, reference, device, n_jobs, memory_limit)
        options, like = Options.of(reading), None if reference is None else reference.as_examples()
        return cls._of(
            bin_files(path_or_glob, target, weight, qid, categorical_features, like, binning, options)
        )

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Check a file that `save` wrote, and map it into memory: its rows are read as they are used."""
        return cls._of(storage.read(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `Dataset.open` reads anywhere. Only a whole new file replaces an old one."""
        storage.write(path, self._examples)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self), len(self.binned.schema.columns)

    @property
    def qid_column(self) -> str | None:
        """The name of the column that the queries came from, if they did."""
        return self._examples.qid_column

    @classmethod
    def _of(cls, examples: Examples) -> Self:
        dataset = object.__new__(cls)
        dataset._examples = examples
        return dataset

    def as_examples(self) -> Examples:
        return self._examples

    @property
    def binned(self) -> BinnedTable:
        table = self._examples.binned
        assert table is not None
        return table

    def without_margin(self) -> Self:
        return self._of(self.as_examples().with_info(margin=None))

    def __getstate__(self) -> dict[str, Any]:
        y = self._examples.info.y
        if y is not None and y.dtype.kind in "OT":  # these may be any objects, which a file does not hold
            return {"contents": storage.to_bytes(self._examples.with_info(y=None)), "labels": y}
        return {"contents": storage.to_bytes(self._examples)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        examples = storage.from_bytes(state["contents"], "the pickled Dataset")
        self._examples = examples.with_info(y=state.get("labels", examples.info.y))

    def __len__(self) -> int:
        return self.binned.n_rows

    def __array__(self, *_: object, **__: object) -> np.ndarray:
        raise TypeError("a Dataset holds bins, not values: give scikit-learn's tools the raw table")

    def __repr__(self) -> str:
        return "<Dataset: {:,} rows, {:,} columns>".format(*self.shape)


def _checked_options(
    max_bin: Any,
    categorical_features: Any,
    text_features: Any,
    reference: Any,
    device: Any,
    n_jobs: Any,
    memory_limit: Any,
) -> Binning:
    params.check(max_bin=max_bin, categorical_features=categorical_features, text_features=text_features)
    params.check(device=device, n_jobs=n_jobs, memory_limit=memory_limit)
    if reference is not None and not isinstance(reference, Dataset):
        raise TypeError(f"reference must be a Dataset, not {type(reference).__name__}")
    table = None if reference is None else reference.binned
    return Binning(max_bin, categorical_features, table, device, n_jobs, memory_limit, text_features)


def _owned(vector: np.ndarray, given: Any) -> np.ndarray:
    """Return a copy of `vector`, unless reading it from `given` is known to have made one."""
    if vector.dtype == object and is_fixed_width_text(given):
        return vector.astype(str)
    if isinstance(given, list):
        return vector
    is_new = isinstance(given, np.ndarray) and not np.may_share_memory(vector, given)
    return vector if is_new else vector.copy()
