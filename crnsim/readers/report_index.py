"""A sparse index of a log's reports, whose memory is proportional to their count."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from crnsim.base.arrays import Array, Bools, Ints

Rows = Ints | slice


@dataclass(frozen=True)
class ReportIndex:
    """The order of a log's (reports,) arrays: by user, and then by round.

    Attributes:
        starts: (users + 1,) the offset of each user's first report.
        rows: (reports,) each report's round, counted from 0.
    """

    rounds: int
    starts: Ints
    rows: Ints

    @classmethod
    def from_masks(cls, received_masks: Sequence[Bools]) -> ReportIndex:
        """Build the index from one (rounds,) mask per user, true where a report was received."""
        round_indices = np.arange(len(received_masks[0]), dtype=np.int32)
        return cls(
            len(round_indices),
            np.cumsum([0, *map(np.count_nonzero, received_masks)]),
            np.concatenate([round_indices[mask] for mask in received_masks]),
        )

    @property
    def users(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Ints:
        """The (users,) number of reports of each user."""
        return np.diff(self.starts)

    def split(self, values: Array) -> list[Array]:
        """Split (reports,) values into one view per user."""
        return [values[first:end] for first, end in itertools.pairwise(self.starts.tolist())]

    def iter_users(self, values: Array) -> Iterator[tuple[Rows, Array]]:
        """Yield each user's rounds, as an index into (rounds,) arrays, and its slice of the (reports,) values."""
        for rows, user_values in zip(self.split(self.rows), self.split(values), strict=True):
            yield slice(None) if len(rows) == self.rounds else rows.astype(np.intp), user_values

    def count_votes(self, bits: Bools, voting: Bools | None = None) -> Ints:
        """Return (2, rounds) counts of busy reports and of all reports, over the users in `voting`, or over all."""
        # Both counts are packed into one integer, because the random memory access dominates the cost.
        packed = np.zeros(self.rounds, np.int64)
        for user, (rows, user_bits) in enumerate(self.iter_users(bits)):
            if voting is None or voting[user]:
                packed[rows] += user_bits + np.int64(1 << 32)
        return np.array([packed & 0xFFFF_FFFF, packed >> 32], np.int32)

    def to_dense(self, values: Array, missing: float) -> Array:
        """Expand (reports,) values to (rounds, users), with `missing` where there is no report."""
        by_user = np.full((self.users, self.rounds), missing, values.dtype)
        for row, (rows, user_values) in zip(by_user, self.iter_users(values), strict=True):
            row[rows] = user_values
        return np.ascontiguousarray(by_user.T)

    def build_received_mask(self) -> Bools:
        """Return the (rounds, users) mask of received reports."""
        return self.to_dense(np.ones(len(self.rows), bool), False)
