"""SIMD vectors and matrix products for numba kernels."""
