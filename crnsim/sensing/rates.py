"""A sensor that is defined only by its detection and false-alarm probabilities, with no channel model."""

from typing import Annotated

import numpy as np
from pydantic import Discriminator, Tag

from crnsim.base.arrays import Floats
from crnsim.base.settings import Probability
from crnsim.base.streams import Streams
from crnsim.sensing.energy import EnergyModel
from crnsim.sensing.sensor import Power, SensingWindow

PerUser = Annotated[
    Annotated[Probability, Tag("<one>")] | Annotated[tuple[Probability, ...], Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list | tuple) else "<one>"),
]


class Rates(EnergyModel, name="rates"):
    """Each user reports busy with a configured probability, independently in each round. There are no energies."""

    stateless = True

    pd: PerUser = 0.9
    """The probability of reporting busy when the licensed user is on: one value, or one per user."""
    pfa: PerUser = 0.1
    """The probability of reporting busy when the licensed user is off: one value, or one per user."""

    def stated_rates(self) -> tuple[Floats, Floats]:
        return np.array(self.pd), np.array(self.pfa)

    def draw(self, window: SensingWindow, streams: Streams, shape: tuple[int, int]) -> tuple[Floats, ...]:
        return (streams().random(shape),)

    def energies(self, window: SensingWindow, draws: tuple[Floats, ...], noise: Power, steady: Power) -> Floats:
        return np.multiply(draws[0] < np.where(steady > 0, *self.stated_rates()), 2, dtype=np.float32)

    def threshold(self, window: SensingWindow, pfa: float) -> float:
        return 1.0
