"""Speed and quality of tallyboost beside its peers. Run `python -m benchmarks --help`."""
