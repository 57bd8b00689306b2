"""The distribution of a report when the receiver's noise power and interference are known, but not nominal."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from crnsim.base.arrays import Floats, from_db
from crnsim.sensing.receiver import Receiver

_ABSENT_DB = -200.0
_MAX_LOG_ENERGY = 12.0
_MIN_TAIL_PROBABILITY = 1e-13


@dataclass(frozen=True, eq=False)
class ImpairedReceiver:
    """A receiver under given impairments. It implements `SensorLaws`, of which only `level_law` is impaired.

    At a noise power n, an energy is n times that of a nominal receiver at 1 / n of every SNR. A statistic that ignores
    the noise power is that of the nominal receiver itself, at those SNRs.

    Attributes:
        receiver: the nominal receiver.
        noise: the linear noise power, with the shape of the SNRs that `level_law` is given.
        interference: the linear power of Gaussian interference, with the same shape, or None.
    """

    receiver: Receiver
    noise: Floats
    interference: Floats | None

    @property
    def false_alarm_rates(self) -> Floats:
        return self.receiver.false_alarm_rates

    def takes_for_noise(self, *, is_jammer: bool, copies_feature: bool = True) -> bool:
        return self.receiver.takes_for_noise(is_jammer=is_jammer, copies_feature=copies_feature)

    def interpolate_pd(self, snr_db: Floats) -> Floats:
        return self.receiver.interpolate_pd(snr_db)

    def level_law(self, edges: tuple[float, ...], *snr_db: Floats, noises_db: Sequence[Floats] = ()) -> Floats:
        """Compute (..., len(edges) + 1) level probabilities. The arguments are those of `Receiver.level_law`."""
        noise = self.noise
        signals_db = list(snr_db)
        if self.interference is not None:
            if self.takes_for_noise(is_jammer=True, copies_feature=False):
                noise = noise + self.interference
            else:
                # The floor keeps the choice of table independent of whether these reports include a burst.
                signals_db.append(10 * np.log10(np.maximum(self.interference, from_db(-100.0))))
        noise_db = 10 * np.log10(noise)
        signals_db = [np.where(signal_db > _ABSENT_DB, signal_db - noise_db, signal_db) for signal_db in signals_db]
        noises_db = [jammer_db - noise_db for jammer_db in noises_db]
        sensing = self.receiver.sensing
        if sensing.model.ignores_noise_power:
            return self.receiver.level_law(edges, *signals_db, noises_db=noises_db)
        log_grid = _build_log_energy_grid(sensing.window.degrees_of_freedom, self.receiver.law.highest_noise)
        pmf = self.receiver.level_law(tuple(np.exp(log_grid).tolist()), *signals_db, noises_db=noises_db)
        log_edges = np.log(np.maximum(edges, 1e-300)) - np.log(noise)[..., None]
        cdf = _interpolate_cdf(log_grid, pmf.cumsum(axis=-1), log_edges)
        return np.maximum(np.diff(cdf, prepend=0, append=1), 0)


@functools.cache
def _build_log_energy_grid(degrees_of_freedom: int, highest_noise: float) -> Floats:
    """Build natural logarithms of energies: 1/3 of the noise's standard deviation apart at 0, and wider beyond."""
    noise_std = math.sqrt(2 / degrees_of_freedom)
    scale = 4 * noise_std
    low = max(-15 * noise_std - math.log(highest_noise), -_MAX_LOG_ENERGY)
    return scale * np.sinh(np.arange(math.asinh(low / scale), math.asinh(_MAX_LOG_ENERGY / scale), 1 / 12))


def _interpolate_cdf(grid: Floats, cdf: Floats, points: Floats) -> Floats:
    """Interpolate (..., grid) values of a CDF at (..., points), linearly in z-scores for accuracy in the tails."""
    from scipy import special

    position = np.interp(points, grid, np.arange(len(grid)))
    lower_index = np.minimum(position.astype(int), len(grid) - 2)
    clipped = np.clip(cdf, _MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
    low, high = (special.ndtri(np.take_along_axis(clipped, index, -1)) for index in (lower_index, lower_index + 1))
    return special.ndtr(low + (position - lower_index) * (high - low))
