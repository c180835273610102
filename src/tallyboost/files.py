"""Writing a file so that readers see the old contents or the new, never a part."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(path: str | os.PathLike[str]) -> None:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device, not a file")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: the folder {target.parent} is read-only")


def remove_partial(path: str | os.PathLike[str]) -> None:
    """Remove what a process left that was killed while it wrote `path`."""
    target = Path(path).resolve()
    for partial in target.parent.glob(_partial_name(target, "*")):
        partial.unlink(missing_ok=True)


def _partial_name(target: Path, token: str) -> str:
    """It holds a hash of the target's name, which may itself be as long as a name can be."""
    return f".tallyboost-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-{token}.partial"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` if the block succeeds."""
    check_writable(path)
    target = Path(path).resolve()
    temporary = target.with_name(_partial_name(target, secrets.token_hex(8)))
    try:
        yield temporary
        with open(temporary, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        os.replace(temporary, target)
    except OSError as error:
        if error.errno in NO_ROOM:  # these name no file, or the temporary one
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)
