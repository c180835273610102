"""Stands in for `cupy.cuda.driver`."""

__all__ = ["CUDADriverError"]


class CUDADriverError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(f"CUDA driver error {status}")
        self.status = status
