"""LibSVM files, in which a line is `label [qid:N] index:value ...`. scikit-learn parses them, in blocks.

The number of columns and the first index follow from all lines. So the files are parsed once, and their rows
wait in a temporary file.
"""

import io
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from scipy import sparse

from tallyboost.data.binning.sparse_binner import is_mostly_zeros
from tallyboost.data.files import text
from tallyboost.data.files.options import Conventions, Options, ReadContext
from tallyboost.utils import limits
from tallyboost.utils.arrays import row_ranges
from tallyboost.utils.spool import Spool

_OPTIONS = ("zero_based", "skip_lines", "encoding")
_LABEL = r"[-+]?[\d.]+(e[-+]?\d+)?"
_START = re.compile(rf"({_LABEL}(,\d+)*\s+)?(qid|\d+):[^\s:,;|]+(\s+(qid|\d+):|\s*$)", re.IGNORECASE)
_SAMPLE_LINES = 100
_BATCH_ENTRIES, _BATCH_CELLS = 1 << 18, 1 << 19


def is_libsvm(
    files: Sequence[Path], options: Options, is_expected: bool, trained: Conventions | None = None
) -> bool:
    """Tell from their first lines whether files are LibSVM.

    Unless the format `is_expected`, all those lines must agree, as a row of a table may be `1 08:30`.
    """
    is_expected |= options.zero_based is not None
    if not is_expected and (
        options.separator or options.header is not None or (trained and not trained.header)
    ):
        return False
    lines = next(filter(None, (_first_lines(path, options) for path in files)), [])
    telling = [bool(_START.match(line)) for line in lines if not re.fullmatch(_LABEL, line)]
    if not is_expected:
        return bool(telling) and all(telling)
    found = any(telling) or not telling
    if options.zero_based is not None and not found:
        raise ValueError(
            f"{options.spell(zero_based=options.zero_based)} is for LibSVM, but {files[0]} is not"
        )
    return found


def _first_lines(path: Path, options: Options) -> list[str]:
    """Return the first rows. A workbook, or another file that is no text, gives one that does not fit."""
    if not path.is_file():
        return []
    try:
        with _open(path, options) as file:
            head = _Block(path, 1, file.read(text.BLOCK))
    except ValueError as error:
        if error.__cause__ and not isinstance(error.__cause__, UnicodeError):
            raise  # it is damaged, whatever its format
        return ["binary"]
    return [line for _, line in islice(head.rows(), _SAMPLE_LINES)]


class _Rows(NamedTuple):
    """Some rows, whose columns are the indices that the file has."""

    X: Any
    labels: np.ndarray
    queries: np.ndarray


class _Block(NamedTuple):
    """Whole lines of a file, from the one with the number `first`."""

    path: Path
    first: int
    lines: str

    def rows(self) -> Iterator[tuple[int, str]]:
        """Yield the lines that hold a row, with their numbers and without their comments."""
        for number, line in enumerate(self.lines.split("\n"), self.first):
            if cells := line.partition("#")[0].strip(" \t\v\f"):
                yield number, cells

    def parse(self) -> _Rows:
        with suppress(ValueError, OverflowError):
            return _parse(self.lines)
        # scikit-learn takes only ascending indices, and names no line.
        return _parse("\n".join(self._checked(number, line) for number, line in self.rows()))

    def _checked(self, number: int, line: str) -> str:
        """Return a line with its pairs in order, or refuse it."""

        def fault(cell: str, needed: str) -> ValueError:
            return ValueError(f"{self.path} has {cell[:60]!r} in line {number}, but needs {needed}")

        (label, *cells), pairs = re.split(r"\s+", line, flags=re.ASCII), dict[int, str]()
        if not _is_number(label, float) or not np.isfinite(float(label)):
            hints = {":": ". To predict, any will do", ",": ". Lists of labels are not read"}
            hint = "".join(text for sign, text in hints.items() if sign in label)
            raise fault(label, f"a finite number there, as the row's label{hint}")
        for cell in cells:
            name, _, value = cell.partition(":")
            if name == "qid" and not _is_number(value, np.int64):
                raise fault(cell, "a whole number of up to 18 digits as the query")
            if name != "qid" and not (re.fullmatch(r"\+?[0-9]+", name) and _is_number(value, float)):
                raise fault(cell, "index:value, with a whole number of at least 0 and a number")
            if name != "qid" and float(name) >= limits.MAX_COLUMNS:
                raise fault(
                    cell, f"indices below {limits.MAX_COLUMNS:,}: number them anew, or hash them to fewer"
                )
            if (index := -1 if name == "qid" else int(name)) in pairs:
                raise fault(cell, f"each index once, and has {pairs[index][:60]!r} there too")
            pairs[index] = cell
        return " ".join([label, *(pairs[index] for index in sorted(pairs))])


def _is_number(cell: str, kind: Any) -> bool:
    with suppress(ValueError, OverflowError):
        kind(cell.encode("ascii"))
        return True
    return False


def _parse(lines: str) -> _Rows:
    from sklearn.datasets import load_svmlight_file  # slow to import

    file = io.BytesIO(lines.encode("ascii", "replace"))
    X, labels, queries = load_svmlight_file(
        file, n_features=limits.MAX_COLUMNS, zero_based=True, query_id=True
    )
    if not np.isfinite(labels).all():
        raise ValueError("a label is not finite")
    indices = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return _Rows(sparse.csr_array((X.data, *indices), X.shape), labels, queries)


@contextmanager
def _open(path: Path, options: Options) -> Iterator[TextIO]:
    """Yield the text below any lines to skip. The start tells the encoding, as the rows are all ASCII."""
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot read {path}: it is a pipe or a device, not a file")
    path.stat()
    with text.open_text(path, options.encoding or text.encoding_of(path, n_blocks=1)) as file:
        deque(islice(file, options.skip_lines or 0), 0)
        yield file


def _blocks(path: Path, options: Options) -> Iterator[_Block]:
    first = 1 + (options.skip_lines or 0)
    with _open(path, options) as file:
        while lines := file.read(text.BLOCK) + file.readline(limits.MAX_LINE_BYTES + 1):
            if len(lines) > text.BLOCK + limits.MAX_LINE_BYTES:
                number = first + lines.count("\n", 0, -1)
                raise text.ContentError(
                    f"{path}: line {number} is longer than {limits.MAX_LINE_BYTES:,} bytes"
                )
            yield _Block(path, first, lines.replace("\ufeff", ""))  # joined files have a mark inside
            first += lines.count("\n")


class LibsvmTable:
    """Files that act as one table. For a model or a reference, they get its `n_columns` and first index."""

    def __init__(
        self,
        files: Sequence[Path],
        options: Options,
        n_columns: int | None = None,
        trained: Conventions | None = None,
    ) -> None:
        self.path, self._files = files[0], files
        self.context = ReadContext(options, trained or Conventions(), use_threads=False)
        for name, option in Options.declared().items():
            if name not in _OPTIONS and (value := getattr(options, name)) != option.default:
                given = options.spell(**{name: value[0] if isinstance(value, tuple) else value})
                raise ValueError(f"{given} does not apply to {self.path}, which is a LibSVM file")
        self._n_rows = self._n_entries = 0
        self.has_queries, self._has_whole_labels = False, True
        self._zero_row: int | None = None
        """The first row that has the index 0."""
        self._last_index, self._last_row = -1, 0
        """The greatest index, and the first row that has it."""
        self._rows = Spool(self._surveyed())
        if not self._n_rows:
            raise ValueError(
                f"{self.path} has no data rows" + ", nor have the other files" * (len(files) > 1)
            )
        self.first_index = self._first_index(n_columns)
        self.n_columns = n_columns or self._last_index + 1 - self.first_index
        if self.n_columns < 1:
            raise ValueError(f"{self.path} has no index:value, and so no features")
        self._check_last_index()

    @property
    def conventions(self) -> Conventions:
        return replace(self.context.trained, zero_based=not self.first_index)

    def _surveyed(self) -> Iterator[_Rows]:
        for block in self._blocks():
            X, labels, queries = rows = block.parse()
            if not len(labels):
                continue
            self.has_queries |= not self._n_rows and "qid:" in next(block.rows())[1]
            if len(queries) != len(labels) * self.has_queries:
                number = next(n for n, line in block.rows() if ("qid" in line) != self.has_queries)
                own, first = ("no", "one") if self.has_queries else ("a", "none")
                raise ValueError(
                    f"{block.path} has {own} qid in line {number}, but the first row has {first}"
                )
            if X.nnz and self._zero_row is None and not X.indices.min():
                self._zero_row = self._row_of(X, X.indices.argmin())
            if X.nnz and (last := int(X.indices.max())) > self._last_index:
                self._last_index, self._last_row = last, self._row_of(X, X.indices.argmax())
            self._has_whole_labels &= bool(((labels % 1 == 0) & (abs(labels) < 2**53)).all())
            self._n_rows, self._n_entries = self._n_rows + len(labels), self._n_entries + X.nnz
            yield rows

    def _row_of(self, X: Any, entry: int) -> int:
        return self._n_rows + int(X.indptr.searchsorted(entry, "right")) - 1

    def _first_index(self, n_columns: int | None) -> int:
        given, trained = self.context.options.zero_based, self.context.trained.zero_based
        zero, one = (self.context.options.spell(zero_based=own) for own in (True, False))
        zero_based = trained if given is None else given
        if zero_based is False and self._zero_row is not None:
            reason = f"{one} says that they start at 1"
            if given is None:
                reason = (
                    f"those in training started at 1. If this file counts the same columns from 0, "
                    f"pass {zero}. If it has a further column, train with that option"
                )
            raise ValueError(f"{self._having('the index 0', self._zero_row)}, but {reason}")
        if zero_based is None:
            zero_based = self._zero_row is not None
            if n_columns and not zero_based and 0 <= self._last_index < n_columns:
                raise ValueError(
                    f"{self.path} has neither the index 0 nor {n_columns}, so it does not show where "
                    f"its indices for the {n_columns:,} columns start. Pass {zero} or {one}"
                )
        return int(not zero_based)

    def _check_last_index(self) -> None:
        """Refuse an index beyond the training columns, or only warn if those came from LibSVM files too.

        A column that such files never named was all zeros, so no tree splits on it.
        """
        if self._last_index > (last := self.first_index + self.n_columns - 1):
            found = self._having(f"the index {self._last_index}", self._last_row)
            fault = f"{found}, but the columns in training were {self.first_index} to {last}"
            if self.context.trained.zero_based is None:
                raise ValueError(fault)
            self.context.warn(f"{fault}. Later ones are left out, as they were all zeros then")

    def batches(self, n_outputs: int = 0) -> Iterator[tuple[Any, np.ndarray, np.ndarray | None]]:
        """Yield `X`, `y` and any queries: in fewer rows if the caller makes `n_outputs` values for each."""
        is_sparse = is_mostly_zeros(self._n_rows, self.n_columns, self._n_entries)
        size = _BATCH_CELLS // (n_outputs + (1 if is_sparse else self.n_columns))
        for X, labels, queries in self._joined():
            X = X[:, self.first_index : self.first_index + self.n_columns]
            y = labels.astype(np.int64) if self._has_whole_labels else labels
            for rows in row_ranges(len(y), size):
                own = X[rows] if is_sparse else X[rows].toarray()
                yield own, y[rows], queries[rows] if self.has_queries else None

    def _joined(self) -> Iterator[_Rows]:
        pending, n_left = list[_Rows](), self._n_rows
        for rows in self._rows:
            pending.append(rows)
            n_left -= len(rows.labels)
            if not n_left or sum(own.X.nnz + len(own.labels) for own in pending) >= _BATCH_ENTRIES:
                matrices, labels, queries = zip(*pending, strict=True)
                yield _Rows(sparse.vstack(matrices, "csr"), np.concatenate(labels), np.concatenate(queries))
                pending.clear()

    def describe(self, where: int) -> str:
        """Show the label of a row. This reads the files again."""
        path, number, line = self._find(where)
        return f"{path} has the label {line.split()[0]!r} in line {number}"

    def _having(self, what: str, row: int) -> str:
        path, number, _ = self._find(row)
        return f"{path} has {what} in line {number}"

    def _find(self, row: int) -> tuple[Path, int, str]:
        rows = ((block.path, *own) for block in self._blocks() for own in block.rows())
        if not (found := next(islice(rows, row, None), None)):
            raise ValueError(f"{self.path} changed while it was read")
        return found

    def _blocks(self) -> Iterator[_Block]:
        for path in self._files:
            yield from _blocks(path, self.context.options)
