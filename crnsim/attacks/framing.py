"""A colluding attack that makes honest users look like members of a coalition."""

from typing import Annotated

import numpy as np

from crnsim.attacks.base import Attack
from crnsim.attacks.context import AttackContext
from crnsim.base.settings import Search, UserCount
from crnsim.radio.activity import Process


class Framing(Attack, name="framing"):
    """The attackers report the true state, except that some of them err whenever a victim's overheard report does.

    The victims' errors are then correlated with the copiers', which a defence may take for collusion. A missing report
    is not an error. The attack targets the false accusation rate, and not the decisions.
    """

    knows = ("truth", "reports")
    attack_type = "byzantine"
    takes_stacks = True
    memoryless = True

    victim_count: Annotated[UserCount, Search(1, 10)] = 3
    """The maximum number of victims: the users with the highest SNRs among those that the attack does not control."""
    copier_count: Annotated[UserCount, Search(1, 10)] = 3
    """The maximum number of attackers that copy the victims' errors."""

    @property
    def has_strength(self) -> bool:
        return self.victim_count > 0 and self.copier_count > 0

    def run(self, ctx: AttackContext) -> Process:
        attacker_count = ctx.users.shape[-1]
        is_attacker = np.zeros(ctx.network.snr_db.shape, bool)
        np.put_along_axis(is_attacker, ctx.users, True, axis=-1)
        victim_count = min(self.victim_count, ctx.network.users - attacker_count)
        victims = np.lexsort((-ctx.network.snr_db, is_attacker))[..., None, :victim_count]
        is_copier = np.arange(attacker_count) < self.copier_count
        while True:
            observation = yield ctx.sensed()
            truth = observation.truth[..., None]
            is_error = observation.overheard.heard & (observation.overheard.bits != truth)
            has_victim_error = np.take_along_axis(is_error, victims, axis=-1).any(axis=-1, keepdims=True)
            ctx.report(truth ^ (has_victim_error & is_copier))
