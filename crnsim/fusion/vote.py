"""The base class of all voting rules."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from crnsim.base.arrays import Array, Floats, Ints, compute_dot, count, ratio
from crnsim.base.network_settings import PublicSettings
from crnsim.defences.rule import Combiner, Fusion, get_trusted_mask

TIE = 1e-9
"""Weighted votes that differ by less than this are equal."""


class Vote(Fusion):
    """Busy if the busy votes reach a required number. The margin is the vote count minus that number.

    Class attributes:
        takes_weights: true if a detector's weights, scaled to a mean of 1, count as votes. Otherwise each report
            with a non-zero weight is one vote.
    """

    takes_weights: ClassVar[bool] = False

    @abstractmethod
    def compute_required_votes(self, voters: Ints, weights: Array, network: PublicSettings) -> Floats:
        """Compute the (..., rounds) votes required for busy, from the voter counts and their per-user `weights`."""

    def combiner(self, weights: Array, network: PublicSettings) -> Combiner:
        is_trusted = get_trusted_mask(weights)
        voters = count(is_trusted)
        if self.takes_weights and weights.dtype != bool:
            scale = ratio(voters, weights.sum(axis=-1, dtype=float), empty=0)
            required_votes = self.compute_required_votes(voters, weights, network) - TIE
            return lambda reports: compute_dot(reports.bits, weights) * scale - required_votes
        required_votes = self.compute_required_votes(voters, is_trusted, network) - TIE
        if np.all(voters == network.users):
            return lambda reports: count(reports.bits) - required_votes
        return lambda reports: count(reports.bits & is_trusted) - required_votes
