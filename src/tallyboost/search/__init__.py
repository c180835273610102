"""Many fits on the same data."""
