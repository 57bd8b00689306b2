"""Positions, log-distance path loss and shadowing, which together give the mean SNRs."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from crnsim.base.arrays import Floats
from crnsim.base.errors import InputError
from crnsim.base.settings import Decibels, Settings
from crnsim.base.streams import Streams

Metres = Annotated[float, Field(ge=-1e9, le=1e9)]
Length = Annotated[float, Field(ge=1e-3, le=1e9)]
Position = tuple[Metres, Metres]


class Geometry(Settings):
    """Users on a plane. SNR = power - reference loss - 10 n log10(distance) - shadowing - noise floor, in dB."""

    side_m: Length = 1000.0
    """The side of the square, centred on the origin, in which users are positioned uniformly at random."""
    positions_m: tuple[Position, ...] | None = None
    """One [x, y] per user, instead of random positions."""
    licensed_position_m: Position = (-2000.0, 0.0)
    """The licensed user's [x, y]."""
    licensed_power_dbm: Decibels = 30.0
    """The licensed user's transmit power."""
    path_loss_exponent: Annotated[float, Field(ge=0, le=10)] = 3.0
    """The exponent n of the path loss. It is 2 in free space."""
    reference_loss_db: Decibels = 36.0
    """The path loss at 1 m, which also applies at shorter distances."""
    noise_floor_dbm: Decibels = -100.0
    """The noise power in the sensed band."""
    shadowing_db: Annotated[float, Field(ge=0, le=30)] = 0.0
    """The standard deviation of log-normal shadowing, which is sampled once per network and transmitter."""
    decorrelation_m: Annotated[float, Field(ge=0, le=1e9)] = 0.0
    """Shadowing at two users d apart correlates as exp(-d / this), after Gudmundson. 0 makes it independent."""

    @model_validator(mode="after")
    def _check_distinct_positions(self) -> Self:
        user_by_position: dict[Any, int] = {}
        for user, position in enumerate(self.positions_m or ()):
            if user_by_position.setdefault(position, user) != user:
                raise InputError(
                    f"is {list(position)}, where user {user_by_position[position]} already stands. Move one of them.",
                    ("positions_m", user),
                )
        return self

    def get_unused_fields(self) -> dict[str, str]:
        unused = {}
        if not self.shadowing_db:
            unused["decorrelation_m"] = "shadowing_db is 0"
        if self.positions_m is not None:
            unused["side_m"] = "positions_m places the users"
        return unused

    @property
    def is_correlated(self) -> bool:
        return self.shadowing_db > 0 and self.decorrelation_m > 0

    def sample_positions(self, users: int, streams: Streams) -> Floats:
        """Return (users, 2) positions in metres: `positions_m` if set, or else uniform in the square."""
        if self.positions_m is not None:
            return np.array(self.positions_m, float)
        return streams("positions").uniform(-self.side_m / 2, self.side_m / 2, (users, 2))

    def sample_snr_db(
        self, positions_m: Floats, source_m: Position, power_dbm: float, rng: np.random.Generator
    ) -> Floats:
        """Sample shadowing, and compute the users' mean SNRs from one transmitter.

        Args:
            positions_m: (users, 2) the users' positions.
            source_m: the transmitter's position.
            power_dbm: its transmit power.

        Returns:
            (users,) SNRs in dB, clipped to [-200, 200].
        """
        unshadowed = self.compute_unshadowed_snr_db(np.linalg.norm(positions_m - source_m, axis=1), power_dbm)
        return np.clip(unshadowed - self._sample_shadowing_db(positions_m, rng), -200, 200)

    def compute_unshadowed_snr_db(self, distance_m: Floats, power_dbm: float) -> Floats:
        """Compute the SNR in dB at each distance from a transmitter of `power_dbm`, with path loss only."""
        loss_db = self.reference_loss_db + 10 * self.path_loss_exponent * np.log10(np.maximum(distance_m, 1))
        return power_dbm - self.noise_floor_dbm - loss_db

    def _sample_shadowing_db(self, positions_m: Floats, rng: np.random.Generator) -> Floats:
        independent = self.shadowing_db * rng.standard_normal(len(positions_m))
        if not self.is_correlated:
            return independent
        from scipy.spatial.distance import cdist
        from threadpoolctl import threadpool_limits

        correlation = np.exp(cdist(positions_m, positions_m) / -self.decorrelation_m)
        np.fill_diagonal(correlation, 1 + 1e-9)  # Keeps it positive definite when users stand very close.
        with threadpool_limits(1):  # The last bits of a threaded factorisation depend on the thread count.
            return np.linalg.cholesky(correlation) @ independent
