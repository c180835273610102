"""CUDA kernels, compiled with NVRTC and launched through CuPy."""
