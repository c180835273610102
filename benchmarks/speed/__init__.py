"""Time from raw arrays to a fitted model, as a ratio to peers timed in the same run."""
