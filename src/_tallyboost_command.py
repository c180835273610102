"""Starts the `tallyboost` command.

This is outside the package, whose import takes a second or two. A KeyboardInterrupt in that time would print
a traceback, or be turned into an ImportError by a compiled library.
"""

import os
import signal


def main() -> int:
    # A shell starts background jobs with SIGINT ignored, and they must stay so.
    is_interruptible = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_interruptible:
        signal.signal(signal.SIGINT, _stop)
    from tallyboost import cli

    if is_interruptible:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    return cli.main()


def _stop(*_: object) -> None:
    os.write(2, b"tallyboost: interrupted.\n")
    os._exit(130)
