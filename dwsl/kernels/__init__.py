"""One block of NumPy rows in, arrays out. Numba and BLAS only: no Dask and no I/O."""
