"""Runs the CUDA back end without a GPU. See README.md in this folder."""
