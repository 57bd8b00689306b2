"""Attacks that react, against one SimPy process per user: python benchmarks/reacting.py

20 users and 100 networks. Each figure is the textbook's time for as many rounds, over crnsim's time for one arm, with
calibration and all else included. The target is 20, and 10 for a user's own generator.
"""

import warnings

import baselines
import numpy as np
import pandas as pd
from targets import time_interleaved

from crnsim import Attack, Fusion, Scenario

NETWORKS = 100
ROUNDS = 1_000


class Echo(Attack):
    """An unbatched user-defined attack: it reports the opposite of the last decision with probability 0.7."""

    knows = ("broadcast",)

    def run(self, ctx):
        was_busy = False
        while True:
            seen = yield ctx.sensed()
            ctx.report(np.where(ctx.rng.random(seen.bits.shape) < 0.7, not was_busy, seen.bits))
            was_busy = yield ctx.broadcast()


ATTACKS = {
    "hit_and_run": {"type": "hit_and_run"},
    "jammer": {"type": "jamming", "mode": "reactive"},
    "jammer of both": {"type": "jamming", "mode": "reactive", "target": "both"},
    "white_box": {"type": "white_box"},
    "user-defined": Echo(),
}


def measure_speedup(attack, name, detectors):
    rule = {"type": name} | ({"k": 7} if name == "k_of_n" else {})
    reports = "soft" if Fusion.find(name).needs_soft_reports else "hard"
    changes = {"attacks": [attack], "fusion": rule, "sensing.reports": reports, "detectors": detectors}
    scenario = Scenario(**baselines.scenario(20, ROUNDS)).replace(changes | {"replications": NETWORKS})
    crnsim_seconds, baseline_seconds = time_interleaved(
        scenario.run, lambda: baselines.textbook_simpy(20, ROUNDS), repeats=3
    )
    return baseline_seconds * NETWORKS / (crnsim_seconds / (1 + len(detectors)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for detectors in ([], ["reputation", "dawid_skene"]):
        rules = [name for name in Fusion.names() if not (detectors and name == "consensus")]
        table = {
            key: {name: measure_speedup(attack, name, detectors) for name in rules} for key, attack in ATTACKS.items()
        }
        print(f"With {' and '.join(detectors) or 'no detector'}:", pd.DataFrame(table).round(1), sep="\n", flush=True)
