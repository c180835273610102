"""The largest input that is taken. Past these lies a mistake, on which a fit would spend hours to fail."""

MOST_COLUMNS = 10_000_000
"""Hashed text features come in sparse matrices of a few million."""
MOST_FILE_COLUMNS = 100_000
MOST_LINE_BYTES = 2_000_000
MOST_OUTPUTS = 100_000
"""Targets, labels or classes."""
MOST_LONE_CLASSES = 10_000
"""Classes, where they average fewer than two rows each, as an id's values do."""
MOST_CATEGORIES = 50_000_000
"""In one column."""
MOST_MODEL_BYTES = 64 << 30


def check(count: int, limit: int, subject: str, things: str, remedy: str = "") -> None:
    if count > limit:
        advice = f": {remedy}" if remedy else ""
        raise ValueError(f"{subject} has {count:,} {things}, and the limit is {limit:,}{advice}")
