"""The round-robin schedule of sensed bands, which applies where no access policy selects them."""

from dataclasses import dataclass

import numpy as np

from crnsim.base.arrays import Array, Bools, Ints


@dataclass(frozen=True)
class RoundRobinSchedule:
    """A schedule that senses the next `sensed_count` of `band_count` bands in each round, cyclically.

    The engine stores each band of a network as one row, so that arrays have `networks * band_count` rows.
    """

    band_count: int = 1
    sensed_count: int = 1

    def get_sensed_mask(self, bands: Ints, start: int | Ints, round_count: int) -> Bools | None:
        """Return the rounds in which each row's band is sensed.

        Args:
            bands: (rows,) the band index of each row.
            start: the index of the first round, for all rows or as (rows,).
            round_count: the number of consecutive rounds.

        Returns:
            A (rows, rounds, 1) mask, or None if every band is sensed in every round.
        """
        if self.sensed_count == self.band_count:
            return None
        first_band = (np.reshape(start, (-1, 1)) + np.arange(round_count)) * self.sensed_count
        return ((bands[:, None] - first_band) % self.band_count < self.sensed_count)[..., None]

    def select_sensed(self, values: Array, start: int) -> Array:
        """Select the values of the sensed bands, in the order in which they are sensed.

        Args:
            values: (networks * band_count, rounds, ...).
            start: the index of the first round.

        Returns:
            (networks, rounds * sensed_count, ...).
        """
        if self.band_count == 1:
            return values
        slots = np.arange(start * self.sensed_count, (start + values.shape[1]) * self.sensed_count)
        return self.split_bands(values)[:, slots % self.band_count, slots // self.sensed_count - start]

    def split_bands(self, values: Array) -> Array:
        """Reshape (networks * band_count, ...) values to (networks, band_count, ...)."""
        return values.reshape(len(values) // self.band_count, self.band_count, *values.shape[1:])
