"""Alignment of delayed decisions with the rounds that they decide."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from crnsim.base.arrays import Floats
from crnsim.engine.records import StepRecord


class DelayAligner:
    """A queue that holds each step until every arm has decided all of its rounds.

    A defence with a delay of d rounds returns the margin of round t together with round t + d.

    Args:
        delays: each arm's decision delay in rounds, by arm name.
    """

    def __init__(self, delays: Mapping[str, int]) -> None:
        # The first d margins refer to rounds before round 0.
        self._discard_counts = {name: delay for name, delay in delays.items() if delay}
        self._margins: dict[str, Floats] = {}
        self._pending: deque[StepRecord] = deque()

    def add_step(self, record: StepRecord) -> list[StepRecord]:
        """Queue one step of the simulation, and return the queued steps for which every delayed arm has now decided."""
        if not self._discard_counts:
            return [record]
        self._pending.append(record)
        return self.add_margins({name: record.outputs[name].margin for name in self._discard_counts})

    def add_margins(self, margins_by_arm: Mapping[str, Floats]) -> list[StepRecord]:
        """Append delayed arms' next (networks, rounds) margins, and return the steps that are now aligned."""
        for name, margins in margins_by_arm.items():
            discard_count = min(self._discard_counts[name], margins.shape[1])
            self._discard_counts[name] -= discard_count
            buffered = self._margins.get(name, margins[:, :0])
            self._margins[name] = np.concatenate([buffered, margins[:, discard_count:]], axis=1)
        aligned = []
        while self._pending and self._is_decided(self._pending[0]):
            record = self._pending.popleft()
            for name, margins in self._margins.items():
                record.outputs[name].margin = margins[:, : record.round_count]
                self._margins[name] = margins[:, record.round_count :]
            aligned.append(record)
        return aligned

    def _is_decided(self, record: StepRecord) -> bool:
        return all(margins.shape[1] >= record.round_count for margins in self._margins.values())
