"""A colluding attack in which all attackers send the same false report."""

import numpy as np

from crnsim.attacks.base import ProbabilisticAttack
from crnsim.attacks.context import AttackContext
from crnsim.base.arrays import count
from crnsim.base.settings import Probability
from crnsim.radio.activity import Process


class Byzantine(ProbabilisticAttack, name="byzantine"):
    """The attackers pool their sensed bits, and all report the opposite of their strict majority.

    This is the cooperative Byzantine attack of Rawat, Anand, Chen and Varshney (2011).
    """

    takes_stacks = True
    attack_type = "byzantine"
    memoryless = True

    probability: Probability = 1.0
    """The probability that the attackers jointly falsify their reports in a round."""

    def run(self, ctx: AttackContext) -> Process:
        while True:
            observation = yield ctx.sensed()
            present = observation.present
            is_majority_busy = 2 * count(observation.bits & present) > count(present)
            is_falsified = ctx.rng.random(observation.shape) < self.probability
            ctx.report(np.where(is_falsified[..., None], ~is_majority_busy[..., None], observation.bits))
