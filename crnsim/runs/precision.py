"""The stopping rule, which adds replications until the confidence intervals are as narrow as requested."""

import math

import numpy as np

from crnsim.base.errors import InputError, suggest_choice
from crnsim.results.record import Record
from crnsim.scenario.blocks import Precision

MIN_STOPPING_REPLICATIONS = 50
"""A smaller sample is often narrow only because it missed a tail, and stopping there would select those samples."""
_MIN_GROWTH = 1.3
_MAX_GROWTH = 8.0
_SAFETY_FACTOR = 1.15
_NEGLIGIBLE_WIDTH_FRACTION = 0.3


def compute_width_ratio(result: Record, precision: Precision) -> float:
    """Compute the largest ratio of an arm's interval half-width to the requested one. A run stops at 1 or less.

    Returns:
        The ratio; infinity below MIN_STOPPING_REPLICATIONS; or 1 if the length of a replayed log, and not the number
        of replications, limits the width. In the last case a note is added to `result`.

    Raises:
        InputError: if `result` does not measure `precision.metric`.
    """
    summary = result.columns()
    rows = (summary["metric"] == precision.metric) & ~np.isnan(summary["value"]) & (summary["arm"] != "theory")
    if not rows.any():
        problem = f"is '{precision.metric}', which this run does not measure."
        raise InputError(
            f"{problem} {suggest_choice(precision.metric, set(summary['metric']))}", ("precision", "metric")
        )
    allowed = np.maximum(precision.half_width or 0, (precision.relative or 0) * np.abs(summary["value"][rows]))
    half_widths = np.nan_to_num((summary["high"] - summary["low"])[rows] / 2, nan=np.inf)
    ratios = (half_widths / np.maximum(allowed, 1e-300)).clip(max=1e9)
    assert result.replications is not None
    if result.replications.shape[1] < min(MIN_STOPPING_REPLICATIONS, precision.most_replications):
        return math.inf
    is_too_wide = ratios > 1
    if result.scenario["measurements"] and is_too_wide.any():
        values = result.replications[rows][is_too_wide]
        standard_errors = np.nanstd(values, axis=1) / np.sqrt(np.count_nonzero(~np.isnan(values), axis=1))
        if (2 * standard_errors < _NEGLIGIBLE_WIDTH_FRACTION * half_widths[is_too_wide]).all():
            result.about["notes"].append(
                f"An interval of {precision.metric} is wider than precision asks, and more replications of one log "
                "cannot narrow it. Record a longer log."
            )
            return 1.0
    return float(ratios.max())


def compute_next_replication_count(replication_count: int, width_ratio: float, precision: Precision) -> int:
    """Compute the number of replications for the next attempt, from the last attempt's `width_ratio`.

    An interval's width is proportional to 1 / sqrt(replications), so the count grows by about width_ratio^2. The
    growth is bounded, because a small sample estimates the variance poorly.
    """
    if replication_count < MIN_STOPPING_REPLICATIONS:
        return min(MIN_STOPPING_REPLICATIONS, precision.most_replications)
    growth = min(max(_SAFETY_FACTOR * width_ratio**2, _MIN_GROWTH), _MAX_GROWTH)
    return min(math.ceil(replication_count * growth), precision.most_replications)
