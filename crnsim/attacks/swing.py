"""A colluding attack that falsifies only when its votes are pivotal."""

import numpy as np

from crnsim.attacks.base import ProbabilisticAttack
from crnsim.attacks.context import AttackContext
from crnsim.base.settings import Probability
from crnsim.radio.activity import Process


class Swing(ProbabilisticAttack, name="swing"):
    """The attackers overhear all reports, and jointly falsify only if that reverses the fusion rule's decision."""

    takes_stacks = True
    knows = ("reports",)
    attack_type = "byzantine"
    memoryless = True

    probability: Probability = 1.0
    """The probability of attacking a round in which the decision can be reversed."""

    def run(self, ctx: AttackContext) -> Process:
        while True:
            observation = yield ctx.sensed()
            honest_decision = ctx.outcome_if(observation.bits)
            falsified_bits = np.repeat(~honest_decision[..., None], observation.bits.shape[-1], axis=-1)
            is_falsified = (ctx.outcome_if(falsified_bits) != honest_decision) & (
                ctx.rng.random(observation.shape) < self.probability
            )
            ctx.report(np.where(is_falsified[..., None], falsified_bits, observation.bits))
