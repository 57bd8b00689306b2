"""Fusion by the median energy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from crnsim.base.arrays import Floats, Ints, pick
from crnsim.base.network_settings import PublicSettings
from crnsim.base.noise_law import NoiseDistribution
from crnsim.fusion.ranks import RankRule, ThresholdTable, get_cached_table


class Median(RankRule, name="median"):
    """Busy if the median energy exceeds the exact threshold for global_pfa. An even count uses the lower median.

    On quantised reports it is the grouped median, which interpolates within the median's level.
    """

    stateless = True
    takes_stacks = True

    def build_sorted_statistic(self, voter_counts: Ints, user_count: int) -> Callable[[Floats], Floats]:
        return functools.partial(pick, index=(voter_counts - 1) // 2)

    def get_threshold_table(self, network: PublicSettings) -> ThresholdTable:
        return get_cached_table(network.users, _compute_median_threshold, network.format.noise, self.global_pfa)

    def get_count_statistic(self) -> tuple[Any, ...]:
        return (_compute_grouped_median,)


def _compute_median_threshold(voter_count: int, distribution: NoiseDistribution, pfa: float) -> float:
    from scipy import special

    count_above = voter_count // 2 + 1
    return float(distribution.threshold(special.betaincinv(count_above, voter_count - count_above + 1, pfa)))


def _compute_grouped_median(counts: Ints, values: Floats) -> Floats:
    """Compute the median as if each level's reports were spread evenly over the level."""
    cumulative = counts.cumsum(axis=-1)
    half = cumulative[..., -1] / 2
    level = (cumulative < half[..., None]).sum(axis=-1)
    fraction_above = (pick(cumulative, level) - half) / np.maximum(pick(counts, level), 1)
    extended = np.pad(values, 1, mode="reflect", reflect_type="odd")
    return np.interp(level + 0.5 - fraction_above, np.arange(-1, len(values) + 1), extended)
