"""The in-memory DuckDB that reads and writes files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

Connection = duckdb.DuckDBPyConnection


@contextmanager
def connect(doing: str, threads: int | None = None) -> Iterator[Connection]:
    """Yield a database that downloads nothing, and whose errors read "cannot `doing`: why"."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "temp_directory": "",  # else it spills into the working folder
    }
    if threads is not None and threads > 0:
        config["threads"] = threads
    try:
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield connection
    except duckdb.Error as error:
        raise ValueError(f"cannot {doing}: {_cause(error)}") from error
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # all that DuckDB leaves of Ctrl-C
            raise KeyboardInterrupt from None
        raise


def _cause(error: duckdb.Error) -> str:
    """Leave out DuckDB's advice, which names options that we do not have."""
    if "state machine reached an invalid state" in str(error):
        return "it is not well-formed CSV. Look for mixed line ends (LF and CRLF) or a stray quote"
    cause = re.split(r"\n\s*(?:Possible |LINE \d|file = )", str(error))[0].split(" Error: ", 1)[-1]
    return "; ".join(line[:200] for line in cause.splitlines() if line.strip())
