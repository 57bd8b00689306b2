"""Fitting receivers' thresholds and rates to labelled rounds of a log, and choosing the blocks for cross-fitting."""

from dataclasses import dataclass

import numpy as np

from crnsim.base.arrays import Bools, Floats, Ints

MIN_IDLE_ROUNDS = 2
"""The fewest idle readings from which a threshold can be set."""

_BLOCKS_PER_STATE = 5


@dataclass(frozen=True, eq=False)
class LogCalibration:
    """Each receiver's threshold, noise level and rates, as fitted to labelled rounds.

    Attributes:
        thresholds_db: (users,) NaN for a receiver with too few idle readings.
        noise_std_db: (users,) the standard deviation of the idle readings; 0 if there are too few.
        pd, pfa: (users,) the fraction of busy, and of idle, readings above the threshold, with Jeffreys' prior.
        duty_cycle: the fraction of rounds that are busy.
    """

    thresholds_db: Floats
    noise_std_db: Floats
    pd: Floats
    pfa: Floats
    duty_cycle: float


def fit_calibration(levels_db: Floats, busy: Bools, pfa: float | None) -> LogCalibration:
    """Fit each receiver's threshold and rates.

    Args:
        levels_db: (rounds, users) readings, NaN where missing.
        busy: (rounds,) whether the licensed user was on.
        pfa: the false-alarm probability that the thresholds aim at. None puts them all at 0 dB.
    """
    user_count = levels_db.shape[1]
    thresholds_db = np.zeros(user_count)
    noise_std_db = np.zeros(user_count)
    for user, column in enumerate(levels_db[~busy].T):
        idle_db = column[~np.isnan(column)].astype(float)
        if len(idle_db) >= MIN_IDLE_ROUNDS:
            noise_std_db[user] = idle_db.std(ddof=1)
        if pfa is not None:
            thresholds_db[user] = _fit_threshold(idle_db, pfa)
    above = levels_db > thresholds_db.astype(levels_db.dtype)
    received = ~np.isnan(levels_db) & ~np.isnan(thresholds_db)
    pd, measured_pfa = ((above[rows].sum(axis=0) + 0.5) / (received[rows].sum(axis=0) + 1) for rows in (busy, ~busy))
    return LogCalibration(thresholds_db, noise_std_db, pd, measured_pfa, float(busy.mean()) if len(busy) else 0.5)


def _fit_threshold(idle_db: Floats, pfa: float) -> float:
    """Return the level that a new idle reading exceeds with probability `pfa`, or NaN if there are too few."""
    count = len(idle_db)
    if count < MIN_IDLE_ROUNDS:
        return np.nan
    # A new reading exceeds the k-th highest of n with probability k / (n + 1), whatever the distribution.
    threshold_db = float(np.quantile(idle_db, 1 - pfa, method="weibull"))
    if pfa * (count + 1) >= 1:
        return threshold_db
    from scipy import special

    # No reading lies that far out, so extrapolate with the Gaussian prediction bound.
    deviations = -special.stdtrit(count - 1, pfa) * np.sqrt(1 + 1 / count)
    return max(threshold_db, float(idle_db.mean() + deviations * idle_db.std(ddof=1)))


def find_block_edges(busy: Bools) -> Ints:
    """Cut a log into contiguous blocks, none with more than a fifth (rounded up) of its idle or its busy rounds.

    Whichever block is held out, the others then show both states, even if the idle rounds are few and adjacent.

    Args:
        busy: (rounds,) whether the licensed user was on.

    Returns:
        (blocks + 1,) each block's first round, and then the number of rounds.
    """
    rounds_by_state = [np.flatnonzero(busy), np.flatnonzero(~busy)]
    edges = [0]
    while edges[-1] < len(busy):
        end = len(busy)
        for rounds in rounds_by_state:
            first_excess = np.searchsorted(rounds, edges[-1]) + -(-len(rounds) // _BLOCKS_PER_STATE)
            if first_excess < len(rounds):
                end = min(end, int(rounds[first_excess]))
        edges.append(end)
    return np.array(edges)
