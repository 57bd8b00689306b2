"""A Sybil attack: one radio that reports under several identities."""

from typing import Annotated, Literal

import numpy as np

from crnsim.attacks.base import ProbabilisticAttack
from crnsim.attacks.context import AttackContext
from crnsim.base.arrays import Bools
from crnsim.base.settings import Probability, Search, UserCount
from crnsim.radio.activity import Process


class Sybil(ProbabilisticAttack, name="sybil"):
    """One radio sends the same report under several identities, and replaces each identity that is accused.

    The attack's users are its pool of identities, used in index order. The first one's observation is the radio's.
    Unused and retired identities send no report. An accused identity is retired for good if an unused one that is not
    accused can replace it, and otherwise keeps reporting. Outside the attack's schedule, all are honest users.
    """

    knows = ("accusations",)
    attack_type = "byzantine"
    takes_stacks = True
    withholds_reports = True

    identity_count: Annotated[UserCount, Search(1, 10)] = 3
    """The maximum number of identities that report at the same time."""
    mode: Literal["always_busy", "always_idle", "flip"] = "flip"
    """The value of a falsified report: busy, idle, or the opposite of the sensed bit."""
    probability: Probability = 1.0
    """The probability that the radio falsifies its report in a round. 0 disables the attack."""

    @property
    def has_strength(self) -> bool:
        return super().has_strength and self.identity_count > 0

    def run(self, ctx: AttackContext) -> Process:
        is_active = np.broadcast_to(np.arange(ctx.users.shape[-1]) < self.identity_count, ctx.users.shape)
        is_unused = ~is_active
        while True:
            observation = yield ctx.sensed()
            is_accused = ctx.accused
            if (is_active & is_accused).any():
                is_active, is_unused = _replace_accused(is_active, is_unused, is_accused)
            sensed = observation.bits[..., :1]
            falsified = ~sensed if self.mode == "flip" else self.mode == "always_busy"
            claimed = np.where(ctx.rng.random(sensed.shape) < self.probability, falsified, sensed)
            bits = np.broadcast_to(claimed, observation.bits.shape)
            energies = ctx.energies_if(bits)
            if energies is None:
                ctx.report(bits)
            else:
                # The other identities have no receiver, so all send the radio's energy.
                ctx.report(energies=np.broadcast_to(energies[..., :1], bits.shape))
            ctx.withhold(~(is_active[..., None, :] & observation.present[..., :1]))


def _replace_accused(is_active: Bools, is_unused: Bools, is_accused: Bools) -> tuple[Bools, Bools]:
    """Replace as many accused identities as possible, and return the new (..., identities) active and unused masks."""
    is_exposed = is_active & is_accused
    is_available = is_unused & ~is_accused
    is_retired = is_exposed & (is_exposed.cumsum(axis=-1) <= is_available.sum(axis=-1, keepdims=True))
    is_activated = is_available & (is_available.cumsum(axis=-1) <= is_retired.sum(axis=-1, keepdims=True))
    return (is_active & ~is_retired) | is_activated, is_unused & ~is_activated
