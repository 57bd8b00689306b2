"""Your own attack and your own detector, beside a built-in one: python scenarios/own_plugins.py"""

import numpy as np

from crnsim import Attack, Detector, Probability, Scenario


class Echo(Attack, name="echo"):
    """Report the opposite of the centre's last decision: the band seldom changes, so that is mostly a lie."""

    knows = ("broadcast",)
    probability: Probability = 0.7

    def run(self, ctx):
        was_busy = False
        while True:
            seen = yield ctx.sensed()
            lying = ctx.rng.random(seen.bits.shape) < self.probability
            ctx.report(np.where(lying, not was_busy, seen.bits))
            was_busy = yield ctx.broadcast()


class Contrary(Detector, name="contrary"):
    """Suspect the users whose reports run against the vote, and forgive those who merely miss things."""

    def score(self, reports):
        signs = reports.signs.astype(float)  # (rounds, users): +1 busy, -1 idle, 0 missing
        vote = signs.mean(axis=1)
        return -((vote - vote.mean()) @ signs) / (len(vote) * vote.std() + 1e-9)


if __name__ == "__main__":
    result = Scenario(rounds=2000, attacks=[Echo()], detectors=[Contrary(), "reputation"]).run()
    print(result.summary().query("metric in ['global_error', 'attacker_auc']").to_string(index=False))
