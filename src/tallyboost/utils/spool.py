"""Objects that wait in a temporary file, because they are slow to make again and too large to keep."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """The items of one pass, for any number of further passes. Its file has no name, and goes with it."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._file, self._starts = tempfile.TemporaryFile(prefix="tallyboost-"), []  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)  # what a full disk left in the buffer is not wanted
        for item in items:
            self._starts.append(self._file.tell())
            try:
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                fault = f"cannot keep the rows in {tempfile.gettempdir()}: {error.strerror}"
                raise OSError(
                    error.errno, f"{fault}. Make room there, or name another folder in TMPDIR"
                ) from None
            del item  # before the next is made

    def __iter__(self) -> Iterator[Item]:
        for start in self._starts:
            self._file.seek(start)
            yield pickle.load(self._file)
