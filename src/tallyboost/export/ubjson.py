"""The part of Universal Binary JSON that XGBoost reads: every length has 64 bits, and arrays have a type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_MARKERS = {"uint8": b"U", "int8": b"i", "int32": b"l", "int64": b"L", "float32": b"d"}


def encode(value: dict[str, Any] | list[Any] | np.ndarray | str | int) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield b"{"
        for key, item in value.items():
            yield _text(key)
            yield from encode(item)
        yield b"}"
    elif isinstance(value, list):
        yield b"[#" + _integer(len(value))
        for item in value:
            yield from encode(item)
    elif isinstance(value, np.ndarray):
        yield b"[$" + _MARKERS[value.dtype.name] + b"#" + _integer(len(value))
        yield value.astype(value.dtype.newbyteorder(">")).tobytes()
    else:
        yield b"S" + _text(value) if isinstance(value, str) else _integer(value)


def _integer(number: int) -> bytes:
    return b"L" + number.to_bytes(8, "big", signed=True)


def _text(text: str) -> bytes:
    encoded = text.encode()
    return _integer(len(encoded)) + encoded
