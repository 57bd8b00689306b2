"""A colluding attack that per-user statistics cannot detect."""

import numpy as np

from crnsim.attacks.base import ProbabilisticAttack
from crnsim.attacks.context import AttackContext
from crnsim.base.settings import Probability
from crnsim.radio.activity import Process


class Mimic(ProbabilisticAttack, name="mimic"):
    """Each attacker keeps its honest Pd and Pfa, but their errors are maximally correlated.

    All share one uniform sample u per round. An attacker errs if u < 1 - Pd in a busy round, or u < Pfa in an idle one.
    """

    takes_stacks = True
    knows = ("truth",)
    attack_type = "byzantine"
    memoryless = True

    probability: Probability = 1.0
    """The probability that the attackers coordinate in a round."""

    def run(self, ctx: AttackContext) -> Process:
        pd, pfa = ctx.honest_rates
        while True:
            observation = yield ctx.sensed()
            busy = observation.truth[..., None]
            uniforms = ctx.rng.random((*observation.shape, 2))
            is_error = uniforms[..., :1] < np.where(busy, 1 - pd, pfa)
            ctx.report(np.where(uniforms[..., 1:] < self.probability, busy ^ is_error, observation.bits))
