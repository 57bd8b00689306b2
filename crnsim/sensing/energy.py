"""Distributions of the energy statistic: the mean of |y|^2 over a window, in units of the nominal noise power."""

import math
from abc import abstractmethod

import numpy as np

from crnsim import theory
from crnsim.base.arrays import Floats
from crnsim.base.errors import InputError
from crnsim.base.streams import Streams
from crnsim.sensing.draws import sample_normal_and_gamma
from crnsim.sensing.sensor import Power, SensingWindow, Sensor


class EnergyModel(Sensor):
    """A model of the energy detector's statistic. Subclasses define `draw` and `energies`.

    Several antennas are combined by the square law, so the model receives one window with the samples of them all.
    `has_closed_form` declares that the energies follow the energy detector's exact distribution.
    """

    @abstractmethod
    def draw(self, window: SensingWindow, streams: Streams, shape: tuple[int, int]) -> tuple[Floats, ...]:
        """Sample the random variates of (rounds, users) windows, which must not depend on the received powers.

        Returns:
            Arrays with a row per round, which `energies` receives as `draws`.
        """

    @abstractmethod
    def energies(self, window: SensingWindow, draws: tuple[Floats, ...], noise: Power, steady: Power) -> Floats:
        """Compute (rounds, users) energies. Powers are linear, in units of the nominal noise power.

        Args:
            draws: the result of `draw`.
            noise: the total power of the Gaussian sources, as a scalar or broadcastable to (rounds, users).
            steady: the total power of the constant-envelope signals, likewise.
        """

    def threshold(self, window: SensingWindow, pfa: float) -> float:
        """Return the energy that noise of unit power exceeds with probability `pfa`."""
        return float(theory.threshold(pfa, window.samples, window.sampling)) / window.samples

    def detection_probability(self, window: SensingWindow, snr_db: Floats, threshold: Floats) -> Floats:
        samples = window.samples
        return theory.detection_probability(
            snr_db, threshold * samples, samples, signal=window.signal, sampling=window.sampling
        )

    def takes_for_noise(self, window: SensingWindow, *, is_jammer: bool, copies_feature: bool) -> bool:
        return is_jammer or window.signal == "gaussian"

    @property
    def draws_samples(self) -> bool:
        return False

    def check_window(self, window: SensingWindow) -> None:
        if window.signal == "gaussian" and not self.stated_rates():
            raise InputError(f"is gaussian, but the model {self.type_name} has its own signal. Remove it.", ("signal",))

    def compute_validated_statistics(
        self, window: SensingWindow, draws: tuple[Floats, ...], noise: Power, steady: Power, shape: tuple[int, ...]
    ) -> Floats:
        with self.attribute_errors():
            energies = self.validate_array(self.energies(window, draws, noise, steady), shape, "energies")
        return energies if energies.dtype.kind == "f" else energies.astype(float)


class Exact(EnergyModel, name="exact"):
    """The energy detector's exact distribution, for constant-envelope signals in Gaussian noise.

    E = noise Gamma(u - 1/2) / u + (sqrt(steady) + Z sqrt(noise / (2 u)))^2, with u half the degrees of freedom and Z
    standard normal. Z is the noise component along the signal, and the gamma term is the orthogonal remainder.
    """

    stateless = has_closed_form = True

    def draw(self, window: SensingWindow, streams: Streams, shape: tuple[int, int]) -> tuple[Floats, ...]:
        half_dof = window.degrees_of_freedom / 2
        parallel, orthogonal = sample_normal_and_gamma(streams(), half_dof - 0.5, shape)
        orthogonal *= 1 / half_dof
        parallel *= 1 / math.sqrt(2 * half_dof)
        return orthogonal, parallel

    def energies(self, window: SensingWindow, draws: tuple[Floats, ...], noise: Power, steady: Power) -> Floats:
        orthogonal, parallel = draws
        if not isinstance(noise, float) or noise != 1:
            orthogonal = orthogonal * noise
            parallel = parallel * np.sqrt(noise, dtype=window.dtype)
        energies = parallel + np.sqrt(steady, dtype=window.dtype)
        energies *= energies
        energies += orthogonal
        return energies

    def check_window(self, window: SensingWindow) -> None:
        """Accept every window: the distribution holds for Gaussian and for constant-envelope signals."""


class PaperEquation4(EnergyModel, name="paper_eq4"):
    """Eq. 4 of the GRU-SVM paper: T is normal with mean U (1 + snr) and variance 2 U (1 + snr), for U samples.

    The variance is too small under a signal, and is that of real samples. Use it only to reproduce the paper.
    """

    stateless = True

    def draw(self, window: SensingWindow, streams: Streams, shape: tuple[int, int]) -> tuple[Floats, ...]:
        return (streams("along").standard_normal(shape) * math.sqrt(2 / window.samples),)

    def energies(self, window: SensingWindow, draws: tuple[Floats, ...], noise: Power, steady: Power) -> Floats:
        return np.maximum(noise + steady + np.sqrt(noise * (noise + steady)) * draws[0], 1e-12)

    def threshold(self, window: SensingWindow, pfa: float) -> float:
        from scipy import special

        return 1 - float(special.ndtri(pfa)) * math.sqrt(2 / window.samples)

    def check_window(self, window: SensingWindow) -> None:
        super().check_window(window)
        if window.sampling != "real":
            raise InputError("is paper_eq4, whose variance is that of real samples. Set sampling: real.", ("model",))
