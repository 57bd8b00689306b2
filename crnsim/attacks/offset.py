"""Falsification of soft reports by an offset."""

from typing import Annotated

import numpy as np

from crnsim.attacks.base import ProbabilisticAttack
from crnsim.attacks.context import AttackContext
from crnsim.base.arrays import from_db
from crnsim.base.settings import Decibels, Probability, Search
from crnsim.radio.activity import Process


class Offset(ProbabilisticAttack, name="offset"):
    """Each attacker multiplies its energy by 10^(offset_db / 10). Under hard reporting, this shifts its threshold."""

    takes_stacks = True
    needs_energies = True
    memoryless = True

    offset_db: Annotated[Decibels, Search(-10, 10)] = 3.0
    """The offset in dB. A positive value causes false alarms, and a negative one causes misses."""
    probability: Probability = 1.0
    """The probability that a report is falsified."""

    @property
    def has_strength(self) -> bool:
        return super().has_strength and self.offset_db != 0

    def run(self, ctx: AttackContext) -> Process:
        while True:
            energies = (yield ctx.sensed()).energies
            is_falsified = ctx.rng.random(energies.shape) < self.probability
            ctx.report(energies=np.where(is_falsified, energies * from_db(self.offset_db), energies))
