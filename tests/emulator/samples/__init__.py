"""Compiles and loads the sample kernels the way the library does its own."""

from pathlib import Path
from types import ModuleType

FOLDER = Path(__file__).parent


def compile_samples(nvrtc: ModuleType, architecture: str) -> bytes:
    source, header = ((FOLDER / name).read_text() for name in ("samples.cu", "warp.cuh"))
    program = nvrtc.createProgram(source, "samples.cu", [header.encode()], [b"warp.cuh"])
    try:
        nvrtc.compileProgram(program, [f"-arch=sm_{architecture}", "--fmad=false", "--std=c++17"])
        return nvrtc.getCUBIN(program) + b"\0"  # CuPy strips the last byte
    finally:
        nvrtc.destroyProgram(program)


def load_samples(cupy: ModuleType, folder: Path) -> object:
    path = folder / "samples.cubin"
    path.write_bytes(compile_samples(cupy.cuda.nvrtc, cupy.cuda.Device().compute_capability))
    return cupy.RawModule(path=str(path))
