"""The studies behind the docs' tables: python benchmarks/quality.py [sizes] [unseen] [tuning] [baselines]"""

import sys
import time
from pathlib import Path

import pandas as pd

import crnsim
from crnsim import Scenario
from crnsim.scenario.spread import build_default_spread

SCENARIOS = Path(__file__).parents[1] / "scenarios"
ATTACKS = ("always busy", "always idle", "flip", "random", "on-off", "coalition")
AGAINST_EMULATORS = ("power_test", "two_thresholds")
SINGLE_WINDOW = {"rounds": 50, "replications": 1_500, "training": {}, "references": []}


def get_metric(result, arm, metric):
    return result.summary().set_index(["arm", "metric"]).value[arm, metric]


def study_network_sizes():
    """Train set_net on 20 users with 0 to 14 attackers, and print its AUC and error rate at other network sizes."""
    scenario = Scenario.load(SCENARIOS / "hostile_majority.yaml", {"fusion": "majority"})
    model = crnsim.train(scenario, "set_net")
    for users, attackers in ((20, 6), (20, 12), (10, 3), (100, 30), (100, 60)):
        network = {"network.secondary_users": users - attackers, "network.malicious_users": attackers}
        tested = scenario.replace(network | {"detectors": [model, "dawid_skene"], "training": {}})
        windows = tested.replace(SINGLE_WINDOW).run()
        fed_back = tested.run()
        areas = [get_metric(windows, arm, "attacker_auc") for arm in ("set_net", "dawid_skene")]
        none, defended, oracle = (get_metric(fed_back, arm, "global_error") for arm in ("none", "set_net", "oracle"))
        print(
            f"{users} users, {attackers} attackers: AUC {areas[0]:.3f} (dawid_skene {areas[1]:.3f}); global error "
            f"{none:.3f}, {defended:.3f}, {oracle:.3f}; repaired {(none - defended) / (none - oracle):.0%}",
            flush=True,
        )


def study_unseen_attacks():
    """Print set_net's AUC on each attack of benchmark.yaml, trained on all six and with that attack held out."""
    scenario = Scenario.load(SCENARIOS / "benchmark.yaml")
    attacks = scenario.spread.attacks
    full_model = crnsim.train(scenario, "set_net")
    for index, name in enumerate(ATTACKS):
        held_out_model = crnsim.train(
            scenario.replace({"spread.attacks": attacks[:index] + attacks[index + 1 :]}), "set_net"
        )
        tested = scenario.replace(SINGLE_WINDOW | {"spread.attacks": [attacks[index]]})
        areas = [
            get_metric(tested.replace({"detectors": [model]}).run(), "set_net", "attacker_auc")
            for model in (full_model, held_out_model)
        ]
        print(f"{name}: AUC {areas[0]:.3f} when trained on, {areas[1]:.3f} when left out", flush=True)


def study_optimisers(seeds=(1, 2, 3), trials=30):
    """Tune the attack-type classifier with `trials` trials per optimiser, and print each optimiser's accuracy."""
    rows = []
    for seed in seeds:
        scenario = Scenario.load(SCENARIOS / "siopa_dlmuc.yaml", {"seed": seed, "training.windows": 1_500})
        rows.append({"optimiser": "untuned", "test": get_metric(scenario.run(), "lstm", "attack_type_accuracy")})
        for optimiser in ("siopa", "opa", "tpe", "random"):
            start = time.perf_counter()
            result = crnsim.tune(scenario, optimiser=optimiser, trials=trials)
            scores = {
                "validation": 1 - result.history.best.iloc[-1],
                "test": get_metric(result, "lstm", "attack_type_accuracy"),
            }
            rows.append({"optimiser": optimiser, **scores, "seconds": time.perf_counter() - start})
            print(seed, rows[-1], result.best, flush=True)
    print(pd.DataFrame(rows).groupby("optimiser", sort=False).agg(["mean", "min", "max"]).round(4).to_string())


def tune_baselines(trials=24):
    """Repeat the search that gave the baselines' defaults: `trials` trials per method, on the default `spread`."""
    for cls in (*crnsim.Defence.installed(), *crnsim.Detector.installed()):
        is_from_gru_svm_paper = cls.follows == "Ezhilarasi and Clement (2023)" and issubclass(cls, crnsim.Detector)
        if is_from_gru_svm_paper or cls.follows == "crnsim's own" or not has_search_space(cls):
            continue
        # The tests for emulators are tuned against one.
        emulator = {"type": "pue", "probability": 0.5}
        config = {"sensing": {"reports": "soft"}, "attacks": [emulator]} if cls.type_name in AGAINST_EMULATORS else {}
        config = config or {
            "spread": build_default_spread(20),
            "sensing": {"reports": "soft" if cls.needs_soft_reports else "hard"},
        }
        scenario = Scenario(
            seed=7, rounds=1_000, replications=100, training={"windows": 4_000}, references=[], **config
        )
        start = time.perf_counter()
        result = crnsim.tune(scenario, cls(), optimiser="tpe", trials=trials)
        untuned = scenario.select_methods(cls()).run()
        errors = [f"{get_metric(run, cls.type_name, 'global_error'):.4f}" for run in (untuned, result)]
        print(cls.family, cls.type_name, result.best, errors, f"{time.perf_counter() - start:.0f} s", flush=True)


def has_search_space(cls):
    return any(
        isinstance(annotation, crnsim.Search) for field in cls.model_fields.values() for annotation in field.metadata
    )


STUDIES = {
    "sizes": study_network_sizes,
    "unseen": study_unseen_attacks,
    "tuning": study_optimisers,
    "baselines": tune_baselines,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        STUDIES[name]()
