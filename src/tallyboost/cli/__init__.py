"""The `tallyboost` command."""

import importlib
import io
import sys
from collections.abc import Sequence

from tallyboost.cli.arguments import build_parser

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a column's name may not fit the locale
    arguments = build_parser().parse_args(argv)
    try:
        # Each command is a module, so that --help waits for neither DuckDB nor Numba.
        importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
    except (KeyboardInterrupt, Exception) as error:
        if _is_interrupt(error):
            print("tallyboost: interrupted. No partial output was left behind.", file=sys.stderr)
            return _INTERRUPTED
        print(f"tallyboost: error: {_explain(error)}", file=sys.stderr)
        return 1
    return 0


def _is_interrupt(error: BaseException | None) -> bool:
    """Ctrl-C in a compiled call can arrive wrapped in another error."""
    if error is None:
        return False
    return isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__cause__ or error.__context__)


def _explain(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, ValueError | OSError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error}"
