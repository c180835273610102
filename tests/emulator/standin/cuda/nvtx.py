"""Stands in for `cupy.cuda.nvtx`. The log shows the ranges around each operation."""

from tests.emulator.standin.cuda.context import current

__all__ = ["RangePop", "RangePush", "available"]

available = True


def RangePush(message: str, id_color: int = -1) -> None:
    if not isinstance(message, str):
        raise TypeError(f"message must be a str, not {type(message).__name__}.")
    current.ranges.append(message)


def RangePop() -> None:
    current.ranges.pop()
