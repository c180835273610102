"""Serial Numba kernels, run on a pool of threads. Each has a CUDA twin of the same file name."""
