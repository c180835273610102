"""What a fit allocates, as users see it."""

from dataclasses import dataclass

from tallyboost import sizes


@dataclass(frozen=True, repr=False)
class MemoryPlan:
    """The bytes that a fit takes on its training device. It prints as a table."""

    device: str
    buffers: dict[str, int]
    """The bytes of each buffer, by name."""
    trees: int
    """The most that the fitted trees can take. They are on the host, and outside the limit."""
    limit: int | None
    schedule: str
    """How the work is arranged to keep to the limit, in words."""
    peak: int | None = None
    """After a fit, the most that its buffers held at once."""

    @property
    def total(self) -> int:
        return sum(self.buffers.values())

    def __repr__(self) -> str:
        lines = [
            *sorted(self.buffers.items(), key=lambda item: -item[1]),
            (f"total on {self.device}", self.total),
        ]
        further = {
            "limit": self.limit,
            "measured peak": self.peak,
            "trees at most, outside the limit": self.trees,
        }
        lines += [(name, size) for name, size in further.items() if size is not None]
        width = max(len(name) for name, _ in lines)
        table = [f"{name:<{width}}  {sizes.describe(size):>9}" for name, size in lines]
        table.insert(len(self.buffers), "-" * len(table[0]))
        return "\n".join([*table, self.schedule])
