"""Arrays in, arrays out: NumPy and serial numba kernels, with no Dask and no I/O."""
