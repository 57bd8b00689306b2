"""The coalition defence's accusations, from each user's long-run rates (equation 12 of docs/coalition.md)."""

import numpy as np

from crnsim import Floats

_STUCK_PFA = 0.9
# The median absolute deviation estimates a scale as well as a standard deviation does from this fraction of the values.
_QUANTILE_EFFICIENCY = 0.37


def compute_log_p_values(rates: Floats, counts: Floats, surveyed_rates: Floats, max_attacker_fraction: float) -> Floats:
    """Test each user against the hypothesis that it is an honest receiver like the others.

    Noise and interference alone can raise or lower a user's Pfa, and fading alone can lower its Pd. A user is
    therefore rejected only if both are outliers among the users, or if its Pfa is one and it always says busy.

    Args:
        rates, counts: (..., 2, users) the Pfa and the Pd as measured, and the rounds behind each.
        surveyed_rates: broadcasts to `rates`.
        max_attacker_fraction: the fraction of users that the spread of the others is estimated without.

    Returns:
        (..., users) natural logarithms of p-values.
    """
    from scipy import special

    pfa, pd = np.moveaxis(rates, -2, 0)
    surveyed_pfa, surveyed_pd = np.moveaxis(surveyed_rates, -2, 0)
    # Whatever causes extra false alarms causes extra detections too.
    expected_pd = 1 - (1 - surveyed_pd) * np.minimum((1 - pfa) / (1 - surveyed_pfa), 1)
    deviations = _stabilise_variance(np.stack([pfa, pd], axis=-2))
    deviations -= _stabilise_variance(np.stack(np.broadcast_arrays(surveyed_pfa, expected_pd), axis=-2))

    user_count = rates.shape[-1]
    rank = user_count - 1 - int(max_attacker_fraction * user_count)
    quantile = np.partition(np.abs(deviations), rank, axis=-1)[..., rank, None]
    spread = quantile / special.ndtri((1 + (rank + 1) / (user_count + 1)) / 2)
    scores = deviations / np.maximum(spread, counts**-0.5)

    # Wallace's approximation turns Student's t into a normal deviate, several times faster than its own tail.
    freedom = max(_QUANTILE_EFFICIENCY * user_count, 1.0)
    deviates = np.sign(scores) * np.sqrt((freedom - 0.5) * np.log1p(scores**2 / freedom))
    pfa_log_p = np.log(2) + special.log_ndtr(-np.abs(deviates[..., 0, :]))
    pd_log_p = np.where(pfa > _STUCK_PFA, -np.inf, special.log_ndtr(deviates[..., 1, :]))
    # Fewer than half of the users can be outliers in one of the two, which halves the rate over all users.
    return np.maximum(pfa_log_p, pd_log_p) - np.log(2)


def _stabilise_variance(rates: Floats) -> Floats:
    """Transform rates so that the variance of one measured over N rounds is 1 / N."""
    return 2 * np.arcsin(np.sqrt(np.clip(rates, 0, 1)))
