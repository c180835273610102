"""Limits on the size of input. Larger input is a mistake, on which a fit would spend hours to fail."""

MAX_COLUMNS = 10_000_000
"""Hashed text features come in sparse matrices of a few million."""
MAX_FILE_COLUMNS = 100_000
MAX_LINE_BYTES = 2_000_000
MAX_OUTPUTS = 100_000
"""The most targets, labels or classes."""
MAX_LONE_CLASSES = 10_000
"""The most classes where they average fewer than two rows each, as an id's values do."""
MAX_CATEGORIES = 50_000_000
"""The most levels in one column."""
MAX_POSITIONS = 10_000
"""The most places at which a ranker's rows were shown."""
MAX_MODEL_BYTES = 64 << 30


def check(count: int, limit: int, subject: str, things: str, remedy: str = "") -> None:
    if count > limit:
        advice = f": {remedy}" if remedy else ""
        raise ValueError(f"{subject} has {count:,} {things}, and the limit is {limit:,}{advice}")


def check_classes(n_classes: int, n_rows: int, subject: str) -> None:
    """Refuse too many classes. The caller may have stopped counting once it passed `MAX_OUTPUTS`."""
    remedy = "if it is an id, choose another target, and if it is a quantity, use regression"
    check(n_classes, MAX_OUTPUTS, subject, "or more classes", remedy)
    if n_rows < 2 * n_classes:
        check(n_classes, MAX_LONE_CLASSES, subject, "classes of under two rows each on average", remedy)
