"""An adaptive attack that pauses when it is likely to be detected."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from crnsim.attacks.base import Attack
from crnsim.attacks.context import AttackContext
from crnsim.base.arrays import count
from crnsim.base.errors import InputError
from crnsim.base.settings import Probability, Search
from crnsim.radio.activity import Process


class HitAndRun(Attack, name="hit_and_run"):
    """Flip every report until an estimated suspicion level is high, then report honestly until it decays.

    The level follows s += (c - s) / memory_rounds, where c is the fraction of attackers whose falsified report
    contradicts the broadcast decision.
    """

    takes_stacks = True
    knows = ("broadcast",)

    retreat_at: Annotated[Probability, Search(0.2, 1)] = 0.3
    """The suspicion level at which the attackers stop falsifying."""
    resume_at: Annotated[Probability, Search(0, 0.2)] = 0.1
    """The suspicion level below which the attackers resume falsifying."""
    memory_rounds: Annotated[float, Field(ge=1), Search(2, 200, log=True)] = 50.0
    """The time constant of the suspicion level's moving average, in rounds."""

    @model_validator(mode="after")
    def _validate_thresholds(self) -> Self:
        if self.resume_at > self.retreat_at > 0:
            raise InputError(
                f"is {self.resume_at:g}, but must not exceed retreat_at ({self.retreat_at:g}).", ("resume_at",)
            )
        return self

    @property
    def has_strength(self) -> bool:
        return self.retreat_at > 0

    def run(self, ctx: AttackContext) -> Process:
        *batch_shape, attacker_count = ctx.users.shape
        suspicion = np.zeros(batch_shape)
        is_falsifying = np.ones(batch_shape, bool)
        step = 1 / self.memory_rounds
        while True:
            bits = (yield ctx.sensed()).bits
            ctx.report(~bits, where=is_falsifying[..., None])
            busy = np.asarray((yield ctx.broadcast()))
            contradicted = np.where(is_falsifying, count(bits[..., 0, :] == busy[..., None]), 0) / attacker_count
            suspicion += step * (contradicted - suspicion)
            is_falsifying = suspicion < np.where(is_falsifying, self.retreat_at, self.resume_at)
