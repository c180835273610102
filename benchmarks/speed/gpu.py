"""The little that the harness itself asks of a GPU."""

from benchmarks.speed.data import Rows


def name() -> str:
    """Raises if CuPy or a usable GPU is missing."""
    import cupy

    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()


def upload(rows: Rows) -> Rows:
    import cupy

    return Rows(cupy.asarray(rows.X), cupy.asarray(rows.y))


def synchronize() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()


def release_memory() -> None:
    """Empty CuPy's pool, so that its users pay for their allocations as XGBoost does."""
    import cupy

    cupy.get_default_memory_pool().free_all_blocks()
