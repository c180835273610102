"""The rows of a CSV file or of a workbook's sheet, as text, with the numbers of their lines."""

import csv
import io
import re
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tallyboost.data.files import text
from tallyboost.data.files.options import ReadContext, listed
from tallyboost.data.files.text import ContentError
from tallyboost.data.inputs.formats import text_of
from tallyboost.utils.limits import MAX_LINE_BYTES

TOTAL = re.compile(r"\W*(grand |sub)?(totals?|sum|summe|gesamt):?(?![\w ])", re.IGNORECASE)
_SEPARATORS = "\t;|, "
"""In a tie the comma loses to those before it, as it may be a decimal mark."""
_FEWEST_BLOCKS, _MAX_BLOCKS = 32, 128
_OTHER_FORMATS = {
    r"(%.*\n|\s)*@relation\s": "an ARFF file. Pass the frame that scipy.io.arff.loadarff gives",
    r'[\[\s]*\{\s*".*(\n\s*[]{}"]|\s*\Z)': "a JSON file. Pass the frame that pandas.read_json gives",
    r".*[\0-\x08]": "neither Parquet nor CSV, Feather or a workbook. If it is UTF-16 without a byte-order "
    "mark, pass {utf_16}",
}


class Record(NamedTuple):
    """A row of cells, with the number of the line where it starts, counting from 1."""

    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())


@dataclass
class Worksheet:
    """One sheet of a workbook."""

    name: str
    cells: Any
    separator, n_preamble = ",", 0

    @classmethod
    def candidates(cls, path: Path, context: ReadContext) -> list["Worksheet"]:
        with text.reading(path), path.open("rb") as file:
            book, chosen = CalamineWorkbook.from_filelike(file), context.options.sheet
            sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
            if chosen and chosen not in book.sheet_names:
                raise ContentError(f"{path} has no sheet {chosen!r}. It has {listed(book.sheet_names)}")
            names = [chosen] if chosen else [s.name for s in sheets if s.visible == SheetVisibleEnum.Visible]
            return [cls(name, book.get_sheet_by_name(name, load_merged_cells=False)) for name in names]

    def records(self, skip: int, strict: bool = True) -> Iterator[Record]:
        rows = islice(enumerate(self.cells.iter_rows() if self.cells.height else (), 1), skip, None)
        return (Record(line, list(map(text_of, cells))) for line, cells in rows)

    def chunks(self, skip: int, width: int, positions: Collection[int]) -> Iterator[Record]:
        return self.records(skip)


@dataclass
class CsvFile:
    """A text file, read with one separator."""

    path: Path
    context: ReadContext
    encoding: str
    separator: str
    n_preamble: int
    """This is 1 if the first line states the separator, as Excel's `sep=;` does."""
    _regular: dict[int, int] = field(default_factory=dict)
    """Each run of lines that has been found regular has its length here, by the number of lines above it."""

    @classmethod
    def candidates(cls, path: Path, context: ReadContext) -> list["CsvFile"]:
        options = context.options
        if (encoding := options.encoding or text.encoding_of(path)) == "cp1252" and not options.encoding:
            context.note("read as Windows-1252, not being UTF-8", str(path))
        with text.open_text(path, encoding) as file:
            head = file.read(text.BLOCK)
        for pattern, fault in _OTHER_FORMATS.items():
            if not options.separator and re.match(pattern, head, re.IGNORECASE):
                raise ValueError(f"{path} is {fault.format(utf_16=options.spell(encoding='utf-16-le'))}")
        stated = re.match(r'"?sep=([^"\n])', head, re.ASCII | re.IGNORECASE)
        separators = options.separator or (stated[1] if stated else _SEPARATORS)
        return [cls(path, context, encoding, separator, bool(stated)) for separator in separators]

    def records(self, skip: int, strict: bool = True) -> Iterator[Record]:
        """Yield the rows after `skip` lines. An empty line has no cells."""
        return self._read(skip, 1, lambda *_: None, strict)

    def chunks(self, skip: int, width: int, positions: Collection[int]) -> Iterator[Record | pa.Table]:
        """Yield the same rows, but runs of regular ones as tables of some `positions`, which is faster."""
        n_blocks = min(_FEWEST_BLOCKS + width // 16, _MAX_BLOCKS)  # each column of a table has a fixed cost
        return self._read(skip, n_blocks, partial(self._table, width, list(map(str, positions))), True)

    def _read(self, skip: int, n_blocks: int, as_table: Callable[..., Any], strict: bool) -> Iterator[Any]:
        with text.open_text(self.path, self.encoding) as file:
            lines = iter(partial(file.readline, MAX_LINE_BYTES + 1), "")
            skip, blocks = sum(1 for _ in islice(lines, skip)), text.blocks(file)
            while run := list(islice(blocks, n_blocks)):
                if (table := as_table(run, skip)) is None:
                    skip += yield from self._split(run, lines, skip, strict)
                else:
                    yield table
                    skip += self._regular[skip]

    @property
    def _well_quoted(self) -> str:
        """The pattern of rows in which quotes only surround whole cells."""
        cell = rf'(?:(?:"[^"]*")+|[^"\n{re.escape(self.separator)}]*)'
        return rf"^{cell}(?:[\n{re.escape(self.separator)}]{cell})*$"

    def _has_odd_quotes(self, run: list[str]) -> bool:
        quoted = pa.array([block.encode(errors="replace") for block in run if '"' in block], pa.binary())
        return bool(pc.match_substring_regex(quoted, self._well_quoted).false_count)

    def _is_regular(self, run: list[str], width: int) -> bool:
        """Tell whether Arrow, unless it raises, will give the same rows as `_split`, with none to report."""
        empty_row = rf'\n[ \t\xa0"{re.escape(self.separator)}]{"+" if width > 1 else "*"}\n'
        return not (
            self.separator == " "
            or any(len(block if block.isascii() else block.encode()) > MAX_LINE_BYTES for block in run)
            or self._has_odd_quotes(run)
            or any(re.search(empty_row, "\n" + block.removesuffix("\n") + "\n") for block in run)
            or TOTAL.match(run[-1].rstrip().rpartition("\n")[2])
        )

    def _table(self, width: int, names: list[str], run: list[str], skip: int) -> pa.Table | None:
        with suppress(UnicodeError, pa.ArrowInvalid):
            data = b"".join(map(str.encode, run))
            if skip not in self._regular and self._is_regular(run, width):
                self._regular[skip] = data.count(b"\n")
            if skip in self._regular:
                with suppress(pa.ArrowInvalid):
                    return self._by_arrow(data, width, names)
                table = self._by_arrow(data, width + 1, [*names, str(width)])  # a separator may end each row
                return table if table[-1].unique().to_pylist() == [""] else None
        return None

    def _by_arrow(self, data: bytes, width: int, names: list[str]) -> pa.Table:
        read = ReadOptions(column_names=list(map(str, range(width))), block_size=MAX_LINE_BYTES)
        read.use_threads, types = self.context.use_threads, dict.fromkeys(names, pa.string())
        parse = ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in data)
        convert = ConvertOptions(include_columns=names, column_types=types, check_utf8=False)
        return read_csv(pa.BufferReader(data), read, parse, convert)

    def _split(
        self, run: list[str], later: Iterator[str], skip: int, strict: bool
    ) -> Generator[Record, None, int]:
        """Yield the rows that start in `run`, and return how many lines they took, with any `later` ones."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        between, first, size = re.escape(self.separator), skip + 1, 0
        after_quote = re.compile(rf'((?<!")"(?:"")*|(?:^|{between}) *"") +(?={between}|$)')
        has_odd_quotes, is_well_quoted = self._has_odd_quotes(run), re.compile(self._well_quoted).match

        def standard(line: str, number: int) -> str:
            """Check a line, and undo what the csv module takes for faults: Spark's escapes, and spaces."""
            nonlocal size
            if not line.isascii() and re.search("[\udc80-\udcff]", line):
                fault = f"{self.path}: line {number} is not valid {self.encoding.replace('_', '-').upper()}"
                option = self.context.options.spell(encoding="cp1250")
                raise ContentError(f"{fault}. Save the file as UTF-8, or name its encoding, as in {option}")
            if (size := size + len(line.encode())) > MAX_LINE_BYTES:
                fault = f"{self.path}: line {first} is longer than the limit of {MAX_LINE_BYTES:,} bytes"
                raise ContentError(fault if number == first else f"{fault}. Is its quote ever closed?")
            line = line.strip() + "\n" if self.separator == " " else line
            if not has_odd_quotes or '"' not in line or (number == first and is_well_quoted(line)):
                return line
            doubled = re.sub(r'\\([\\"])', lambda escape: escape[1].replace('"', '""'), line)
            return doubled if number == first and is_well_quoted(doubled) else after_quote.sub(r"\1", line)

        own = io.StringIO("".join(run), "\n").readlines()
        lines = map(standard, chain(own, later), count(first))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
        try:
            while reader.line_num < len(own):
                yield Record(first, next(reader))
                first, size = skip + reader.line_num + 1, 0
        except csv.Error:
            fault = f"line {first} has a quote that is not closed, or text right after a closing quote"
            raise ContentError(f'{self.path}: {fault}. Correct it: inside quotes, write " as ""') from None
        return reader.line_num
