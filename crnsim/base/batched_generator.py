"""Uniform random numbers for a batch of networks."""

import math
from collections.abc import Sequence

import numpy as np

from crnsim.base.arrays import Floats

_MAX_PREFETCHED_SIZE = 64
_PREFETCHED_CALLS = 64


class BatchedGenerator:
    """Samples from one generator per network. Each network gets the same numbers as it would outside a batch."""

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self._generators = generators
        self._buffer = np.empty((len(generators), 0))

    def random(self, shape: tuple[int, ...]) -> Floats:
        """Sample uniformly from [0, 1). The first axis of `shape` is the networks."""
        sample_count = math.prod(shape[1:])
        buffered_count = self._buffer.shape[1]
        if buffered_count < sample_count:
            # A call for each network in each round would cost more than the round, so small requests are prefetched.
            call_count = _PREFETCHED_CALLS if sample_count <= _MAX_PREFETCHED_SIZE else 1
            buffer = np.empty((len(self._generators), sample_count * call_count))
            buffer[:, :buffered_count] = self._buffer
            for generator, row in zip(self._generators, buffer, strict=True):
                generator.random(out=row[buffered_count:])
            self._buffer = buffer
        samples = self._buffer[:, :sample_count]
        self._buffer = self._buffer[:, sample_count:]
        return samples.reshape(shape)
