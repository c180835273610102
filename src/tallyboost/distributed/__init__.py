"""Fits and predictions on a Dask cluster. Nothing imports this package until it meets a Dask collection."""
