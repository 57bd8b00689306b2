"""SIMD float32 matrix products for kernels. Unlike BLAS, they have no call overhead and a fixed summation order.

Both products process four rows and a whole vector of columns at a time, so the arrays must be padded accordingly.
"""

import math

import numpy as np

from crnsim import Floats, subroutine
from crnsim_detectors.simd.lanes import FLOAT32_LANES, Table, view_lanes

LANES = FLOAT32_LANES
CACHE_LINE_FLOATS = 16


def allocate_aligned(*shape: int) -> Floats:
    """Allocate float32 zeros of `shape` that start on a cache line, since loads that span two lines are slow."""
    size = math.prod(shape)
    buffer = np.zeros(size + CACHE_LINE_FLOATS, np.float32)
    address = buffer.__array_interface__["data"][0]
    start = -address // buffer.itemsize % CACHE_LINE_FLOATS
    return buffer[start : start + size].reshape(shape)


@subroutine
def pad_to_lanes(size: int) -> int:
    """Round `size` up to a multiple of the float32 lane count."""
    return -(-size // LANES) * LANES


@subroutine
def multiply_matrices(
    out: Table, left: Table, right: Table, row_count: int, inner_size: int, column_count: int
) -> None:
    """Compute out = left @ right, for a (row_count, inner_size) `left` and an (inner_size, column_count) `right`."""
    for first_column in range(0, column_count, LANES):
        out_panel = view_lanes(out, first_column)
        right_panel = view_lanes(right, first_column)
        for row in range(0, row_count, 4):
            sum0 = sum1 = sum2 = sum3 = np.float32(0)
            for k in range(inner_size):
                vector = right_panel[k]
                sum0 = sum0 + vector * left[row, k]
                sum1 = sum1 + vector * left[row + 1, k]
                sum2 = sum2 + vector * left[row + 2, k]
                sum3 = sum3 + vector * left[row + 3, k]
            out_panel[row] = sum0
            out_panel[row + 1] = sum1
            out_panel[row + 2] = sum2
            out_panel[row + 3] = sum3


@subroutine
def add_transposed_product(
    out: Table, left: Table, right: Table, row_count: int, inner_size: int, column_count: int
) -> None:
    """Compute out += left.T @ right, for an (inner_size, row_count) `left` and (inner_size, column_count) `right`."""
    for first_column in range(0, column_count, LANES):
        out_panel = view_lanes(out, first_column)
        right_panel = view_lanes(right, first_column)
        for row in range(0, row_count, 4):
            sum0 = out_panel[row]
            sum1 = out_panel[row + 1]
            sum2 = out_panel[row + 2]
            sum3 = out_panel[row + 3]
            for k in range(inner_size):
                vector = right_panel[k]
                sum0 = sum0 + vector * left[k, row]
                sum1 = sum1 + vector * left[k, row + 1]
                sum2 = sum2 + vector * left[k, row + 2]
                sum3 = sum3 + vector * left[k, row + 3]
            out_panel[row] = sum0
            out_panel[row + 1] = sum1
            out_panel[row + 2] = sum2
            out_panel[row + 3] = sum3
