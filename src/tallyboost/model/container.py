"""What model and dataset files share: a prefix, a JSON header, arrays, a checksum, a schema and labels."""

import datetime
import hashlib
import importlib
import json
import math
import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from operator import attrgetter
from typing import Any
from uuid import UUID

import numpy as np

from tallyboost.utils import paging, sizes
from tallyboost.utils.arrays import Array, row_ranges, to_host

_PREFIX = struct.Struct("<8sIQQ")  # magic, version, bytes of header, bytes of arrays
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_BLOCK_BYTES = 2 << 20
PLAIN = (str, int, float)


def require(condition: Any, fault: str) -> None:
    """Raise a ValueError that says what is wrong with a file, unless `condition` holds."""
    if not condition:
        raise ValueError(fault)


def blocks(array: Array) -> Iterator[np.ndarray]:
    """Yield an array's rows on the host, a few at a time. What was mapped from a file leaves memory again."""
    for rows in row_ranges(len(array), _BLOCK_BYTES * len(array) // max(array.nbytes, 1)):
        block = to_host(array[rows])
        yield block
        paging.release(block)


class Arrays:
    """A reader that takes a file's arrays from its body, in order."""

    def __init__(self, body: np.ndarray, alignment: int) -> None:
        self._rest, self._alignment = body, alignment

    def view(self, dtype: Any, *shape: int) -> np.ndarray:
        require(all(type(n) is int and n >= 0 for n in shape), "a count is not a whole number")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        padded = size + -size % self._alignment
        require(padded <= len(self._rest), "its arrays are shorter than its header says")
        taken, self._rest = self._rest[:size], self._rest[padded:]
        return taken.view(dtype).reshape(shape)

    def take(self, dtype: Any, *shape: int) -> np.ndarray:
        return self.view(dtype, *shape).copy()

    def finish(self) -> None:
        require(not len(self._rest), "its arrays are longer than its header says")


@dataclass(frozen=True)
class Format:
    """One kind of file, with the reading and writing of its prefix, header, arrays and checksum."""

    noun: str
    magic: bytes
    version: int
    error: type[ValueError]
    alignment: int = 1
    """Each array begins at a multiple of this many bytes."""
    max_bytes: int | None = None

    def encode(self, header: dict[str, Any], arrays: Sequence[Array]) -> Iterator[bytes]:
        """Yield a file's contents in small pieces."""
        checksum = hashlib.sha256()
        for piece in self._pieces(header, arrays):
            checksum.update(piece)
            yield piece
        yield checksum.digest()

    def _pieces(self, header: dict[str, Any], arrays: Sequence[Array]) -> Iterator[bytes]:
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-(_PREFIX.size + len(text)) % self.alignment)
        n_body = sum(array.nbytes + -array.nbytes % self.alignment for array in arrays)
        self._check_size(_PREFIX.size + len(text) + n_body, f"the {self.noun} is too large to save: it takes")
        yield _PREFIX.pack(self.magic, self.version, len(text), n_body) + text
        for array in arrays:
            for block in blocks(array):
                yield block.astype(block.dtype.newbyteorder("<"), copy=False).tobytes()
            yield bytes(-array.nbytes % self.alignment)

    @contextmanager
    def decoding(self, contents: np.ndarray, name: str) -> Iterator[tuple[dict[str, Any], Arrays, int]]:
        """Yield a whole file's header, arrays and version. Errors in the block mean that it is corrupt."""
        version, start, end = self._locate(contents[: _PREFIX.size].tobytes(), len(contents), name)
        checksum = hashlib.sha256()
        for block in blocks(contents[:end]):
            checksum.update(block.data)
        if checksum.digest() != contents[end:].tobytes():
            raise self.error(f"{name} is corrupt: its checksum does not match")
        try:
            require(start % self.alignment == 0, "its arrays are not aligned")
            header = json.loads(contents[_PREFIX.size : start].tobytes())
            yield header, Arrays(contents[start:end], self.alignment), version
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise self.error(f"{name} is corrupt: {error}") from error

    def read(self, path: str | os.PathLike[str]) -> bytes:
        """Return a file's contents. Little is read of one whose start or size shows that it is not whole."""
        with open(path, "rb") as file:
            prefix, status = file.read(_PREFIX.size), os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode):
                self._locate(prefix, status.st_size, os.fspath(path))
            return prefix + (file.read() if prefix.startswith(self.magic) else b"")

    def _locate(self, prefix: bytes, size: int, name: str) -> tuple[int, int, int]:
        """Return the version, and where the arrays start and end."""
        if not self.magic.startswith(prefix[: len(self.magic)]):
            raise self.error(f"{name} is not a tallyboost {self.noun} file, or its start is corrupt")
        if len(prefix) < _PREFIX.size:
            raise self.error(f"{name} is truncated: it has only {size} bytes")
        _, version, n_text, n_body = _PREFIX.unpack(prefix)
        if not 1 <= version <= self.version:
            raise self.error(
                f"{name} has format version {version}, and this tallyboost reads up to {self.version}: "
                "either it needs a newer tallyboost, or it is corrupt"
            )
        end = _PREFIX.size + n_text + n_body
        self._check_size(end, f"{name} is corrupt or too large: it claims")
        if size != (expected := end + _CHECKSUM_BYTES):
            raise self.error(f"{name} is truncated or corrupt: it has {size:,} bytes of {expected:,}")
        return version, end - n_body, end

    def _check_size(self, size: int, fault: str) -> None:
        if self.max_bytes is not None and size > self.max_bytes:
            limit = sizes.describe(self.max_bytes)
            raise self.error(f"{fault} {sizes.describe(size, round_up=True)}, and the limit is {limit}")


def _text(label: Any) -> tuple[str]:
    return (str(label),)


def _of_pandas(name: str) -> Callable[..., Any]:
    """Return a maker of a pandas type that imports pandas when called, so that other files do not need it."""
    return lambda *parts: getattr(importlib.import_module("pandas"), name)(*parts)


_LABEL_TYPES: dict[str, tuple[Callable[[Any], tuple[Any, ...]], Callable[..., Any]]] = {
    "builtins.bytes": (lambda label: (label.decode("latin-1"),), lambda text: str.encode(text, "latin-1")),
    "decimal.Decimal": (_text, Decimal),
    "fractions.Fraction": (attrgetter("numerator", "denominator"), lambda top, bottom: Fraction(top, bottom)),
    "uuid.UUID": (_text, lambda text: UUID(str(text))),
    "datetime.date": (_text, datetime.date.fromisoformat),
    "datetime.time": (_text, datetime.time.fromisoformat),
    "datetime.datetime": (_text, datetime.datetime.fromisoformat),
    "datetime.timedelta": (attrgetter("days", "seconds", "microseconds"), datetime.timedelta),
    "pandas.Timestamp": (_text, _of_pandas("Timestamp")),
    "pandas.Timedelta": (_text, _of_pandas("Timedelta")),
    "pandas.Period": (lambda label: (str(label), label.freqstr), _of_pandas("Period")),
    "pandas.Interval": (attrgetter("left", "right", "closed"), _of_pandas("Interval")),
}
"""For each type, a function that takes a label apart, and one that makes it from those parts."""


def describe_label(label: Any) -> Any:
    """Return a class label as JSON: itself, or `{"type": ..., "parts": [...]}` whose parts are labels too."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, PLAIN):
        return label
    if (name := f"{type(label).__module__.partition('.')[0]}.{type(label).__name__}") not in _LABEL_TYPES:
        raise TypeError(
            f"cannot save the label {label!r}: a file holds no class of your own. Give y as text, numbers or "
            "dates, or use pickle"
        )
    take_apart, _ = _LABEL_TYPES[name]
    return {"type": name, "parts": list(map(describe_label, take_apart(label)))}


def restore_label(stored: Any) -> Any:
    """Undo `describe_label`, and refuse whatever it could not have written."""
    if isinstance(stored, PLAIN):
        return stored
    is_known = isinstance(stored, dict) and stored["type"] in _LABEL_TYPES
    require(is_known, "a label is not text or a number, nor of a known type")
    _, make = _LABEL_TYPES[stored["type"]]
    try:
        label = make(*map(restore_label, stored["parts"]))
        require(label == label, "a label is missing")
    except ArithmeticError as error:
        raise ValueError(f"a label is not a valid {stored['type']}") from error
    return label
