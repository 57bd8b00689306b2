"""The reporting channel from the users to the fusion centre: lost reports and bit errors."""

import functools
from typing import Annotated, Self

import numpy as np
from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from crnsim.base.arrays import Array, Floats, from_db
from crnsim.base.errors import InputError
from crnsim.base.settings import Decibels, Probability, Settings
from crnsim.base.streams import Streams
from crnsim.radio.fading import Fading, Rayleigh

_SIMULATED_GAINS = 2**18


class Reporting(Settings):
    """The reporting channel from each user to the fusion centre, which can lose reports and invert their bits."""

    loss: Probability = 0.0
    """The probability that a report is lost."""
    bit_error: Probability = 0.0
    """The probability that a bit of a hard or a quantised report arrives inverted."""
    snr_db: Decibels | None = None
    """Instead of bit_error: the mean Eb/N0 of coherent BPSK, whose bit error rate is Q(sqrt(2 gain Eb/N0))."""
    fading: Annotated[SerializeAsAny[Fading], BeforeValidator(Fading.build)] = Field(default_factory=Rayleigh)
    """With snr_db: the distribution of the power gain, which is constant over a report."""

    @model_validator(mode="after")
    def _check_error_source(self) -> Self:
        if self.snr_db is not None and self.bit_error:
            raise InputError("is given beside snr_db, from which it follows. Remove one of them.", ("bit_error",))
        return self

    def get_unused_fields(self) -> dict[str, str]:
        return {"fading": "snr_db is not given"} if self.snr_db is None else {}

    @functools.cached_property
    def mean_bit_error(self) -> float:
        """The bit error probability, averaged over the fading."""
        return float(self.compute_pattern_probabilities(1)[1])

    def compute_pattern_probabilities(self, bit_count: int) -> Floats:
        """Compute the probability of a given error pattern in a report of `bit_count` bits.

        Returns:
            (bit_count + 1,) entry k is E[p^k (1 - p)^(bit_count - k)], with p the bit error rate under one gain.
        """
        error_rates: Floats = np.array([self.bit_error])
        weights: Floats | None = None
        if self.snr_db is not None:
            if quadrature := self.fading.quadrature():
                gains, weights = quadrature
            else:
                gains = self.fading.clone().checked_gains(Streams(0)("reporting"), (_SIMULATED_GAINS, 1)).ravel()
            error_rates = self._compute_bit_error_rates(gains)
        error_counts = np.arange(bit_count + 1)[:, None]
        probabilities = error_rates**error_counts * (1 - error_rates) ** (bit_count - error_counts)
        return np.average(probabilities, axis=1, weights=weights)

    def _compute_bit_error_rates(self, gains: Floats) -> Floats:
        from scipy import special

        return special.erfc(np.sqrt(gains * gains.dtype.type(from_db(self.snr_db or 0)))) / 2

    def sample_bit_errors(
        self, fading: Fading, streams: Streams, start: int, shape: tuple[int, int], segment_rounds: int, bit_count: int
    ) -> Array | None:
        """Sample the bit errors of the segment that begins at round `start`.

        Args:
            fading: the network's copy of `self.fading`.
            shape: (rounds, users).
            segment_rounds: the number of rounds in a full segment.
            bit_count: the number of bits per report.

        Returns:
            (rounds, users) uint8 masks with a 1 for each inverted bit, or None if the channel has no errors.
        """
        error_rate: Floats | float = self.bit_error
        if self.snr_db is not None:
            gains = fading.held_gains(streams.get_child("reporting"), start, shape, segment_rounds)
            error_rate = self._compute_bit_error_rates(gains)
        elif not error_rate:
            return None
        rng = streams("bit errors", start)
        masks = ((rng.random(shape, np.float32) < error_rate).view(np.uint8) << bit for bit in range(bit_count))
        return functools.reduce(np.bitwise_or, masks)
