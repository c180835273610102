"""`python -m tallyboost` is the `tallyboost` command."""

from tallyboost.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
