"""The disk cache of compiled kernels. A kernel whose file is stale, damaged or missing is compiled again.

Numba's own files have no checksum, so it would run damaged machine code. It also notices a change to a
kernel's own file only, and processes that write one index at the same moment can mix up its entries. And it
reads no folder that is read-only, has moved, or was filled on another model of CPU, as an image's may be.
"""

import functools
import hashlib
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from llvmlite import binding
from numba.core import config
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from tallyboost.utils.atomic_files import replacing, scratch_folder
from tallyboost.version import __version__

_PACKAGE = Path(__file__).parents[3]
_IMPORT = re.compile(r"^from tallyboost([\w.]*) import (\([^)]*\)|[^#\n]*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_RELEASE = f"tallyboost-{__version__}-numba-{numba.__version__}"

_LEVELS = {"x86-64-v3": ("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"), "generic": ()}
"""The families that portable code is for, with what a CPU needs to belong. AVX-512 would gain under 5%."""


class KernelCache(NullCache):
    """One function's machine code, in one file for each signature and CPU."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._stem = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._source = Path(function.__code__.co_filename).parent

    def read(self, signature: Any) -> bytes | None:
        """Return the code for this CPU, or else for the best of its `portable_levels`."""
        triple, *native = cpu_target.target_context.codegen().magic_tuple()
        for cpu in (native, *([level, ""] for level in portable_levels())):
            name = self._name(signature, (triple, *cpu))
            for folder in _folders(self._source, named_folder())[0]:
                with suppress(OSError):
                    stored = (folder / name).read_bytes()
                    if stored[:_CHECKSUM_BYTES] == _checksum(name, code := stored[_CHECKSUM_BYTES:]):
                        return code
        return None

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (code := self.read(sig)) is None:
            return None
        # Numba would first register all that it can compile, in 0.1 s. Machine code needs only its runtime.
        rtsys.initialize(target_context)
        return CompileResult._rebuild(target_context, *pickle.loads(code))

    def save_overload(self, sig: Any, data: Any) -> None:
        folders, may_write = _folders(self._source, named_folder())
        if may_write and not data.library.has_dynamic_globals:
            name, code = self._name(sig, data.codegen.magic_tuple()), dumps(data._reduce())
            with suppress(OSError):  # the disk is full, so the next process compiles too
                folders[-1].mkdir(parents=True, exist_ok=True)
                with replacing(folders[-1] / name, durable=False) as temporary:
                    temporary.write_bytes(_checksum(name, code) + code)

    def _name(self, signature: Any, cpu: tuple[str, ...]) -> str:
        """Return a file's name. It leaves out the sources' hash, so new code replaces the old."""
        variant = hashlib.sha256(repr((signature, cpu)).encode()).hexdigest()[:16]
        return f"{self._stem}.{sys.implementation.cache_tag}.{variant}.nbc"


def _checksum(name: str, code: bytes) -> bytes:
    """Return a checksum of the code, and of all that it was made from and for."""
    return hashlib.sha256(_VERSION + name.encode() + code).digest()


@functools.cache
def portable_levels() -> list[str]:
    """Return LLVM's names for the families of CPUs that this one belongs to, from the fastest."""
    features: Any = {}
    with suppress(RuntimeError):  # LLVM cannot tell on this system
        features = binding.get_host_cpu_features()
    return [level for level, needed in _LEVELS.items() if all(map(features.get, needed))]


@functools.cache
def _folders(source: Path, named: str) -> tuple[list[Path], bool]:
    """Return the folders to read, up to the first that can be written, and whether there is one."""
    folders = []
    for folder in _candidates(source, named):
        folders.append(folder)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with scratch_folder(folder):  # `tempfile` would try for ever on Windows
                return folders, True
    return folders, False


def _candidates(source: Path, named: str) -> Iterator[Path]:
    if named:
        yield Path(named, _RELEASE)
    yield source / "__pycache__"
    yield platformdirs.user_cache_path("tallyboost", appauthor=False) / _RELEASE


def named_folder() -> str:
    """Return `NUMBA_CACHE_DIR`, which a program may also set in Numba itself."""
    return str(vars(config)["CACHE_DIR"])


def writable_folder() -> Path | None:
    """Return where new kernels go, if anywhere."""
    folders, may_write = _folders(_PACKAGE / "backends" / "cpu" / "kernels", named_folder())
    return folders[-1] if may_write else None


def kernel_sources(package: Path) -> dict[str, str]:
    """Return by name the text of the CPU back end's files, of ours that they import, and so on."""
    sources: dict[str, str] = {}
    waiting = sorted(package.glob("backends/cpu/**/*.py"))
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(package).as_posix()) not in sources:
            sources[name] = path.read_text(encoding="utf-8")
            for module, names in _IMPORT.findall(sources[name]):
                origin = package.joinpath(*module.split("."))
                if not origin.is_dir():
                    waiting.append(origin.with_suffix(".py"))
                    continue
                for file in (origin / f"{word}.py" for word in re.findall(r"\w+", names)):
                    waiting.append(file if file.is_file() else origin / "__init__.py")
    return sources


# Worked out on import, as the files may be replaced while this process still runs their old code.
_LIBRARIES = (numba.__version__, llvmlite.__version__, np.__version__)
_VERSION = hashlib.sha256("\0".join([*_LIBRARIES, *kernel_sources(_PACKAGE).values()]).encode()).digest()
