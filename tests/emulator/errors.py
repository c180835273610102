"""What the emulator raises. None of these is a CuPy error, so no fallback in the library can hide one."""


class BuildError(Exception):
    """g++ is missing, or refused a kernel's source."""


class KernelError(Exception):
    """A launch that a GPU would refuse, or whose result on a GPU would be undefined."""


class WrongDeviceError(Exception):
    """An array, a module or a stream was used while another device was current."""
