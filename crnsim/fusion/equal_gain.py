"""Equal gain combining of energies."""

from collections.abc import Callable

import numpy as np

from crnsim.base.arrays import Array, Floats, compute_dot, count, ratio
from crnsim.base.network_settings import PublicSettings
from crnsim.defences.rule import get_trusted_mask
from crnsim.fusion.soft import SoftRule, compute_gamma_quantile


class EqualGain(SoftRule, name="equal_gain"):
    """Busy if the mean energy exceeds a threshold for global_pfa: equal gain combining.

    The threshold is exact for equal weights, and otherwise comes from a gamma fit to three moments.
    """

    stateless = True
    takes_stacks = True

    def statistic(self, weights: Array, network: PublicSettings) -> tuple[Callable[[Floats], Floats], Floats]:
        mean, variance, third_moment = network.format.noise.moments
        if weights.dtype == bool:
            total = squares = cubes = np.maximum(count(weights), 1).astype(float)
        else:
            weights = ratio(weights, weights.max(axis=-1, keepdims=True), empty=1).astype(float)
            total = weights.sum(axis=-1)
            squares = compute_dot(weights, weights)
            cubes = compute_dot(weights * weights, weights)
        threshold = compute_gamma_quantile(
            self.global_pfa, mean, variance * squares / total**2, third_moment * cubes / total**3
        )
        if network.format.noise.values:
            has_equal_weights = ((weights == 0) | (weights == 1)).all(axis=-1)
            voter_counts = np.maximum(count(get_trusted_mask(weights)), 1)
            threshold[has_equal_weights] = self.get_quantised_thresholds(voter_counts[has_equal_weights], network)
        return lambda energies: compute_dot(energies, weights) / total, threshold
