"""Opening a file of any format, and reading its columns as Arrow arrays."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from tallyboost.data.files.columnar import FEATHER, PARQUET, ColumnarFile
from tallyboost.data.files.options import ReadContext
from tallyboost.data.files.text_table import TextTable
from tallyboost.model.schema import Kind
from tallyboost.utils import limits

File: TypeAlias = ColumnarFile | TextTable

_BATCH_CELLS, _FEWEST_ROWS = 1 << 21, 1024
_OLD_EXCEL, _WORKBOOK_MEMBERS = b"\xd0\xcf\x11\xe0", {"[Content_Types].xml", "mimetype"}
_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)


def open_file(path: Path, expected: Sequence[str], context: ReadContext) -> File:
    """Open a file by its contents. The `expected` names tell a header from a title."""
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot read {path}: it is a pipe or a device, not a file")
    with path.open("rb") as raw:
        is_workbook = (start := raw.read(len(FEATHER))).startswith(_OLD_EXCEL)
        with suppress(zipfile.BadZipFile):
            is_workbook |= not _WORKBOOK_MEMBERS.isdisjoint(zipfile.ZipFile(raw).namelist())
    if start.startswith((PARQUET, FEATHER)):
        file: File = ColumnarFile(path, start.startswith(PARQUET), context.use_threads)
    else:
        file = TextTable(path, is_workbook, expected, context)
    limits.check(len(file.names), limits.MAX_FILE_COLUMNS, str(path), "columns")
    return file


class Part(NamedTuple):
    """A column of one file. One that the file's folder stands for has no position, and a constant `cell`."""

    file: File
    position: int | None
    cell: str | None = None

    @property
    def is_typed(self) -> bool:
        """The file stores the column's type, as Parquet does. A CSV file has only text."""
        return self.file.is_typed and self.position is not None

    @property
    def type(self) -> pa.DataType:
        return pa.string() if self.position is None else self.file.type_of(self.position)

    @property
    def is_text(self) -> bool:
        return not self.is_typed or self.type in (pa.string(), pa.large_string())

    @property
    def kind(self) -> Kind:
        """The kind that the type has, which for a dictionary is that of its values."""
        type = own.value_type if pa.types.is_dictionary(own := self.type) else own
        if getattr(type, "storage_type", type).num_fields or pa.types.is_interval(type):
            name = self.file.names[self.position or 0]
            raise ValueError(f"{self.file.path}: column {name!r} is a {type}: flatten or remove it")
        if any(is_number(type) for is_number in _NUMBER_TYPES):
            return "number"
        return "time" if pa.types.is_temporal(type) else "empty" if pa.types.is_null(type) else "category"

    @property
    def is_duration(self) -> bool:
        return pa.types.is_duration(self.type) or pa.types.is_time(self.type)

    def arrays(self, n_outputs: int = 0) -> Iterator[pa.Array]:
        return (array for (array,) in batches([self], n_outputs))

    def place(self, row: int) -> str:
        return "its folder" if self.position is None else self.file.place(row, self.position)

    def has_values(self) -> bool:
        cells = (array.unique() for array in self.arrays())
        return any(cell == cell and cell not in (None, "") for own in cells for cell in own[:4].to_pylist())


def batches(parts: Sequence[Part], n_outputs: int = 0) -> Iterator[list[pa.Array]]:
    """Yield some columns of one file, in shorter batches if the caller makes `n_outputs` values for a row."""
    stored = [part.position for part in parts if part.position is not None] or [0]
    for batch in parts[0].file.batches(stored, max(_BATCH_CELLS // (len(parts) + n_outputs), _FEWEST_ROWS)):
        if n_rows := len(batch[0]):
            own = iter(batch)
            yield [
                pa.repeat(pa.scalar(p.cell, p.type), n_rows) if p.position is None else next(own)
                for p in parts
            ]
