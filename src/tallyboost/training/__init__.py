"""The boosting loop, the grower and evaluation, written once for every back end."""
