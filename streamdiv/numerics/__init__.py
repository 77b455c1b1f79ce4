"""Numerical building blocks. No other package uses Numba or LLVM internals."""
