"""SIMD vector operations against NumPy, and their bounds checks."""

import numba
import numpy as np
import pytest

from crnsim import subroutine
from crnsim_detectors.simd.lanes import (
    FLOAT32_LANES,
    maximum,
    minimum,
    sum_lanes,
    view_lanes,
    where,
)
from crnsim_detectors.simd.numba_types import CHECKS_BOUNDS


@numba.njit
def apply_operations(array, first_column):
    table = view_lanes(array, first_column)
    left = table[0]
    right = table[1]
    table[2] = (left + 2) * right - 1 / right
    table[3] = where(left > right, minimum(left, 1.2), maximum(left, right))
    table[4] = (left >= 1) * right
    table[5] += left[2]
    table[6, 0] = sum_lanes(left)
    table[6, 1] = sum_lanes(right <= 0.7)
    table[6, 2] = view_lanes(table, 1)[0, 1]


@pytest.mark.parametrize(("dtype", "width"), [(np.float64, 8), (np.float32, FLOAT32_LANES)])
def test_vector_operations_match_numpy_and_leave_other_columns_unchanged(dtype, width):
    array = np.random.default_rng(3).uniform(0.5, 1.5, (7, 40)).astype(dtype)
    expected = array.copy()
    view = expected[:, 5 : 5 + width]
    left, right = view[:2]
    view[2] = (left + 2) * right - 1 / right
    view[3] = np.where(left > right, np.minimum(left, 1.2), np.maximum(left, right))
    view[4] = (left >= 1) * right
    view[5] += left[2]
    view[6, :3] = left.sum(), np.count_nonzero(right <= 0.7), left[2]
    apply_operations(array, 5)
    np.testing.assert_allclose(array, expected, rtol=100 * np.finfo(dtype).eps, atol=10 * np.finfo(dtype).eps)


def test_non_contiguous_array_is_rejected():
    with pytest.raises(numba.TypingError):
        apply_operations(np.ones((7, 80))[:, ::2], 0)


@subroutine
def store_vector(table, row):
    table[row] = 1


@numba.njit
def access_table(array, access, row, column):
    table = view_lanes(array, 2)
    if access == "store_vector":
        store_vector(view_lanes(table, column), row)
    elif access == "load_vector":
        array[0, 0] = sum_lanes(view_lanes(table, column)[row])
    elif access == "store_scalar":
        table[row, column] = 1
    else:
        array[0, 0] = table[row][column]


@pytest.mark.skipif(not CHECKS_BOUNDS, reason="test_simd_kernels.py runs it with NUMBA_BOUNDSCHECK=1")
@pytest.mark.parametrize(
    ("access", "min_column", "max_column"),
    [("store_vector", -2, 10), ("load_vector", -2, 10), ("store_scalar", -2, 17), ("load_lane", 0, 7)],
)
def test_bounds_check_accepts_edges_and_rejects_one_beyond(access, min_column, max_column):
    array = np.zeros((3, 20))
    access_table(array, access, 0, min_column)
    access_table(array, access, 2, max_column)
    for row, column in [(-1, 0), (3, 0), (1, min_column - 1), (1, max_column + 1)]:
        with pytest.raises(IndexError, match=r"SIMD \w+ index is out of bounds"):
            access_table(array, access, row, column)
