"""Maximal ratio combining of energies."""

from collections.abc import Callable

import numpy as np

from crnsim.base.arrays import Array, Floats
from crnsim.base.network_settings import PublicSettings
from crnsim.fusion.discrete import (
    OperatingPoint,
    calibrate_weighted_mean,
    check_attainable,
)
from crnsim.fusion.equal_gain import EqualGain

# With more users, a weighted mean of quantised reports is close to its gamma approximation.
_MAX_CALIBRATED_USERS = 200


class MaximalRatio(EqualGain, name="maximal_ratio"):
    """Busy if the mean energy, weighted by estimated SNR, exceeds a threshold for global_pfa.

    This is maximal ratio combining.
    """

    stateless = True
    takes_stacks = True
    needs_survey = True

    def statistic(self, weights: Array, network: PublicSettings) -> tuple[Callable[[Floats], Floats], Floats]:
        compute_statistic, threshold = super().statistic(weights * network.snr[..., None, :], network)
        if self._needs_weighted_calibration(network):
            # Correct the gamma approximation by its error with all users. Equal weights are calibrated already.
            _, approximate = super().statistic(network.snr[..., None, :], network)
            calibrated = np.reshape([point.threshold for point in self._calibrate_networks(network)], approximate.shape)
            has_unequal_snrs = np.ptp(network.snr, axis=-1, keepdims=True) > 0
            threshold = threshold + np.where(has_unequal_snrs, calibrated - approximate, 0)
        return compute_statistic, threshold

    def check_global_pfa(self, network: PublicSettings, arrival: float) -> None:
        if np.ptp(network.snr) == 0:
            super().check_global_pfa(network, arrival)
        elif self._needs_weighted_calibration(network):
            check_attainable(self.global_pfa, self._calibrate_networks(network)[0], self.type_name)

    @staticmethod
    def _needs_weighted_calibration(network: PublicSettings) -> bool:
        return bool(network.format.noise.values) and network.users <= _MAX_CALIBRATED_USERS

    def _calibrate_networks(self, network: PublicSettings) -> list[OperatingPoint]:
        snr_rows = network.snr.reshape(-1, network.users).tolist()
        return [calibrate_weighted_mean(tuple(snrs), network.format.noise, self.global_pfa) for snrs in snr_rows]
