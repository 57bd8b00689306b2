"""The compiled inner loop of the eigenvalue sensor."""

import numpy as np

from crnsim.base.arrays import Floats
from crnsim.base.kernels import kernel, subroutine

_MAX_ITERATIONS = 50


@kernel
def compute_eigenvalue_ratios(first_squares: Floats, squares: Floats, tolerance: float) -> Floats:
    """Compute the largest over the smallest eigenvalue of B B', for lower bidiagonal L x L matrices B.

    Args:
        first_squares: (windows,) the square of B[0, 0]. It replaces column 0 of `squares`.
        squares: (windows, 2 L - 1) the squares of B's diagonal and then of its subdiagonal.
        tolerance: the relative step size at which the iteration stops.

    Returns:
        (windows,) ratios.
    """
    size = (squares.shape[1] + 1) // 2
    ratios = np.empty(len(first_squares))
    diagonal = np.empty(size)
    off_diagonal_squares = np.zeros(size)
    for window in range(len(first_squares)):
        previous_square = first_squares[window]
        diagonal[0] = previous_square
        max_diagonal = previous_square
        max_off_diagonal_square = 0.0
        for row in range(1, size):
            square = squares[window, row]
            subdiagonal_square = squares[window, size + row - 1]
            diagonal[row] = square + subdiagonal_square
            off_diagonal_squares[row] = previous_square * subdiagonal_square
            previous_square = square
            max_diagonal = max(max_diagonal, diagonal[row])
            max_off_diagonal_square = max(max_off_diagonal_square, off_diagonal_squares[row])
        gershgorin_bound = max_diagonal + 2 * np.sqrt(max_off_diagonal_square)
        largest = _find_nearest_eigenvalue(diagonal, off_diagonal_squares, gershgorin_bound, tolerance)
        smallest = _find_nearest_eigenvalue(diagonal, off_diagonal_squares, 0.0, tolerance)
        ratios[window] = largest / max(smallest, 1e-30 * largest)
    return ratios


@subroutine
def _find_nearest_eigenvalue(diagonal: Floats, off_diagonal_squares: Floats, start: float, tolerance: float) -> float:
    """Find the eigenvalue of a symmetric tridiagonal matrix nearest to `start`, which must be outside its spectrum.

    Laguerre's method converges cubically, so the error is far below the last relative step, which `tolerance` bounds.
    """
    size = len(diagonal)
    value = start
    for _ in range(_MAX_ITERATIONS):
        # The determinant is the product of the pivots. `slope` and `curvature` are a pivot's first and second
        # derivatives over the pivot; `log_slope` and `log_curvature` are (log det)' and -(log det)''.
        inverse_pivot = slope = curvature = log_slope = log_curvature = 0.0
        for row in range(size):
            coupling = off_diagonal_squares[row] * inverse_pivot
            inverse_pivot = 1 / (diagonal[row] - value - coupling)
            curvature = coupling * (curvature - 2 * slope**2) * inverse_pivot
            slope = (coupling * slope - 1) * inverse_pivot
            log_slope += slope
            log_curvature = log_curvature + slope**2 - curvature
        root = np.sqrt(max((size - 1) * (size * log_curvature - log_slope**2), 0.0))
        step = size / (log_slope + (root if log_slope > 0 else -root))
        if not np.isfinite(step):
            break
        value -= step
        if abs(step) < tolerance * value:
            break
    return value
