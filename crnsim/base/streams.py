"""Named random streams: one generator per quantity, so that sampling one never changes another."""

import zlib
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, slots=True)
class Streams:
    """A tree of independent generators under one seed, addressed by names and numbers."""

    seed: int
    key: tuple[int, ...] = ()

    def get_child(self, *names: str | int) -> Streams:
        """Return the subtree of streams whose names start with `names`."""
        return Streams(self.seed, self._extend_key(names))

    def __call__(self, *names: str | int) -> np.random.Generator:
        """Create a generator at the start of the stream addressed by `names`."""
        return np.random.Generator(
            np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=self._extend_key(names)))
        )

    def _extend_key(self, names: tuple[str | int, ...]) -> tuple[int, ...]:
        return (*self.key, *[zlib.crc32(name.encode()) if isinstance(name, str) else name for name in names])
