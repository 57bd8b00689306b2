"""Spectrum sensing data falsification."""

from typing import Literal

from crnsim.attacks.base import ProbabilisticAttack
from crnsim.attacks.context import AttackContext
from crnsim.base.settings import Probability
from crnsim.radio.activity import Process


class Ssdf(ProbabilisticAttack, name="ssdf"):
    """Each attacker falsifies its report with a fixed probability, independently of the others.

    This is the spectrum sensing data falsification attack of Chen, Park and Bian (2008).
    """

    memoryless = True
    takes_stacks = True
    lies_independently = True

    mode: Literal["always_busy", "always_idle", "flip", "random"] = "flip"
    """The value of a falsified report: busy, idle, the opposite of the sensed bit, or a uniformly random bit."""
    probability: Probability = 1.0
    """The probability that a report is falsified."""

    def lying_rates(self) -> tuple[float, float]:
        if self.mode == "always_busy":
            return self.probability, 0.0
        if self.mode == "always_idle":
            return 0.0, self.probability
        flip_probability = self.probability / 2 if self.mode == "random" else self.probability
        return flip_probability, flip_probability

    def run(self, ctx: AttackContext) -> Process:
        while True:
            observation = yield ctx.sensed()
            uniforms = ctx.rng.random(observation.bits.shape)
            if self.mode == "always_busy":
                ctx.report(observation.bits | (uniforms < self.probability))
            elif self.mode == "always_idle":
                ctx.report(observation.bits & (uniforms >= self.probability))
            else:
                # A random bit is the opposite of the sensed bit half the time.
                ctx.report(observation.bits ^ (uniforms < self.probability / (2 if self.mode == "random" else 1)))
