"""Stands in for `cupy.cuda.runtime`."""

from tests.emulator import hardware
from tests.emulator.standin.cuda.context import current, log
from tests.emulator.state import emulator

__all__ = [
    "CUDARuntimeError",
    "deviceSynchronize",
    "driverGetVersion",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "hostAllocMapped",
    "memGetInfo",
    "runtimeGetVersion",
    "setDevice",
]

hostAllocMapped = 2

_NO_DEVICE = 100
_INVALID_DEVICE = 101
_MESSAGES = {
    _NO_DEVICE: "cudaErrorNoDevice: no CUDA-capable device is detected",
    _INVALID_DEVICE: "cudaErrorInvalidDevice: invalid device ordinal",
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        super().__init__(_MESSAGES.get(status, f"CUDA runtime error {status}"))
        self.status = status


def getDeviceCount() -> int:
    if emulator.current.device_count == 0:
        raise CUDARuntimeError(_NO_DEVICE)
    return emulator.current.device_count


def getDevice() -> int:
    return current.device


def setDevice(device: int) -> None:
    require_device(device)
    current.device = device


def getDeviceProperties(device: int) -> dict[str, object]:
    require_device(device)
    return {
        "name": hardware.DEVICE_NAME.encode(),
        "totalGlobalMem": emulator.current.memory_bytes,
        "major": hardware.COMPUTE_CAPABILITY[0],
        "minor": hardware.COMPUTE_CAPABILITY[1],
        "multiProcessorCount": hardware.MULTIPROCESSOR_COUNT,
        "sharedMemPerBlockOptin": hardware.MAX_SHARED_BYTES,
    }


def runtimeGetVersion() -> int:
    major, minor = hardware.CUDA_VERSION
    return 1000 * major + 10 * minor


def driverGetVersion() -> int:
    return runtimeGetVersion()


def memGetInfo() -> tuple[int, int]:
    total = emulator.current.memory_bytes
    return total - emulator.counters.live_bytes_by_device[current.device], total


def deviceSynchronize() -> None:
    log("sync", "deviceSynchronize", current.device, None)


def require_device(device: int) -> None:
    if not 0 <= device < getDeviceCount():
        raise CUDARuntimeError(_INVALID_DEVICE)
