"""Double-sided neighbour distance, after Li and Han (2010)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim import Assessment, Detector, Floats, InputError, Reports, Search, ratio

_MAX_USERS = 2_000
_PAIRS_PER_BATCH = 2**22


class NeighbourDistance(Detector, name="neighbour_distance"):
    """Flags a user whose reports are too far from its median neighbour's, or too close to its nearest neighbour's.

    The distance between two users is the fraction of rounds in which their reports differ. With d the network's typical
    distance and sigma its binomial standard deviation, score = max(median - d, copier_weight (d - nearest)) / sigma.
    The cost is quadratic in the number of users.
    """

    stateless = True
    follows = "Li and Han (2010)"

    copier_weight: Annotated[float, Field(ge=0, le=1), Search(0, 1)] = 0.4
    """The weight of the test for copied reports. At 1, as published, honest users with a high SNR fail that test."""

    def check_size(self, rounds: int, users: int) -> None:
        if users > _MAX_USERS:
            raise InputError(f"compares all pairs of users, and is limited to {_MAX_USERS:,}; there are {users:,}.")

    def assess(self, windows: Reports) -> Assessment:
        signs = windows.signs.astype(np.float32)
        batch_size = max(1, _PAIRS_PER_BATCH // signs.shape[2] ** 2)
        batches = (signs[start : start + batch_size] for start in range(0, len(signs), batch_size))
        return Assessment(np.concatenate([_compute_scores(batch, self.copier_weight) for batch in batches]))


def _compute_scores(signs: Floats, copier_weight: float) -> Floats:
    """Return (windows, users) scores from (windows, rounds, users) reports of 1, -1, or 0 for missing."""
    _, round_count, user_count = signs.shape
    received = np.abs(signs)
    common_rounds = np.float32(round_count) if received.all() else received.swapaxes(1, 2) @ received
    # Two users that never report in the same round get a distance of 1/2. Rank 0 is the user itself.
    distances = np.sort(0.5 - ratio(signs.swapaxes(1, 2) @ signs, 2 * common_rounds, empty=0), axis=2)
    ranks = (1, user_count // 4 + 1, user_count // 2)
    nearest, quartile, median = (distances[..., min(rank, user_count - 1)] for rank in ranks)
    typical = np.median(quartile, axis=1, keepdims=True)
    std = np.sqrt((typical * (1 - typical) + 1 / round_count) / np.maximum(received.sum(axis=1), 1))
    return np.maximum(median - typical, copier_weight * (typical - nearest)) / std
