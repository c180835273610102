"""A fitted ensemble as plain arrays, and its file format."""
