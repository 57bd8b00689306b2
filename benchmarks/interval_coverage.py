"""Coverage of the 95% intervals: python benchmarks/interval_coverage.py [SEED_COUNT [SCENARIO...]]

Each scenario runs once per seed, at the default rounds and replications. The true value of a figure is its mean over
all seeds. The output is the table of docs/results.md.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from crnsim import CrnsimWarning, Scenario

FLIP = [{"type": "ssdf", "probability": 0.8}]
SCENARIOS = {
    "default": {"attacks": FLIP},
    "detector": {
        "attacks": [{"type": "ssdf", "probability": 0.3}],
        "detectors": [{"type": "reputation", "false_accusation_rate": 0.05}],
        "references": [],
    },
    "jamming": {
        "network": {"secondary_users": 6, "malicious_users": 0},
        "licensed_user": {"type": "markov", "duty_cycle": 0.1},
        "sensing": {"reports": "soft"},
        "fusion": "equal_gain",
        "attacks": [{"type": "jamming", "probability": 0.1}],
        "references": ["clean"],
    },
    "log": {"network": {"malicious_users": 2}, "attacks": FLIP, "references": ["oracle"]},
    "shadowing": {
        "network": {
            "secondary_users": 7,
            "malicious_users": 3,
            "geometry": {"shadowing_db": 6, "decorrelation_m": 100},
        },
        "attacks": FLIP,
        "defences": ["wsprt"],
        "references": [],
    },
    "ten_networks": {"attacks": FLIP, "replications": 10},
    "precision": {"attacks": FLIP, "replications": 5, "precision": {"relative": 0.2}, "references": []},
}
TABLE_METRICS = ["global_error", "global_pd", "global_pfa", "total_error", "attacker_pd", "attacker_pfa", "compare"]
LOG_ROUNDS = 1_000


def write_log(path, seed):
    """Write a log of seven receivers whose detection probability changes every 20 rounds, for all of them at once."""
    rng = np.random.default_rng(seed)
    truth = np.cumsum(rng.random(LOG_ROUNDS) < 0.1) % 2
    fading = np.repeat(rng.uniform(0.6, 1, LOG_ROUNDS // 20), 20)
    probabilities = np.where(truth[:, None], fading[:, None] * np.linspace(0.7, 1, 7), 0.1)
    bits = (rng.random(probabilities.shape) < probabilities).astype(int)
    pd.DataFrame(bits, columns=list("abcdefg")).assign(truth=truth).to_csv(path, index=False)


def collect_intervals(name, seed, directory):
    """Run one seed. Returns its summary, with rows for `compare` and for the distribution-free decision error."""
    config = SCENARIOS[name] | {"seed": seed, "log": {"traces": False}}
    if name == "log":
        config["measurements"] = {"file": directory / f"{seed}.csv"}
        write_log(config["measurements"]["file"], seed)
    result = Scenario(**config).run()
    frames = [result.summary()]
    for arm in frames[0].arm.unique()[1:]:
        frames.append(result.compare(arm, "none").rename(columns={"difference": "value"}).assign(metric="compare"))
    if name == "shadowing":
        bounds = result.summary("distribution_free").query("metric == 'global_error'")
        frames.append(bounds.assign(metric="distribution_free"))
    return pd.concat(frames)


def measure_coverage(name, seed_count):
    """Return the percentage of seeds whose interval holds the true value, by arm and metric."""
    with tempfile.TemporaryDirectory() as directory:
        seeds = range(1, seed_count + 1)
        frame = pd.concat([collect_intervals(name, seed, Path(directory)) for seed in seeds], ignore_index=True)
    frame = frame.dropna(subset="value")
    true_value = frame.groupby(["arm", "metric"]).value.transform("mean")
    frame["covered"] = (frame.low <= true_value + 1e-12) & (true_value - 1e-12 <= frame.high)
    return 100 * frame.groupby(["arm", "metric"], sort=False).covered.mean()


def main():
    warnings.simplefilter("ignore", CrnsimWarning)
    seed_count = int(sys.argv[1]) if sys.argv[1:] else 300
    print("| Scenario | Arm |", " | ".join(f"`{metric}`" for metric in TABLE_METRICS), "| Lowest other |")
    print("|---" * (len(TABLE_METRICS) + 3) + "|")
    for name in sys.argv[2:] or SCENARIOS:
        coverage = measure_coverage(name, seed_count)
        for arm in coverage.index.unique("arm"):
            by_metric = coverage[arm]
            cells = [f"{by_metric[metric]:.1f}" if metric in by_metric else "-" for metric in TABLE_METRICS]
            others = by_metric.drop([*TABLE_METRICS, "global_miss", "throughput", "interference"], errors="ignore")
            print(f"| {name} | `{arm}` |", " | ".join(cells), f"| {others.min():.1f} `{others.idxmin()}` |", flush=True)
            if "distribution_free" in by_metric:
                print(f"| {name}, distribution-free | `{arm}` | {by_metric['distribution_free']:.1f} |", "- | " * 7)


if __name__ == "__main__":
    main()
