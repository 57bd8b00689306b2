"""Long logs against pandas.read_csv: python benchmarks/reading.py

Each has 10^7 readings, and is timed in a subprocess, after a small log as a warm-up. The peak memory is Linux's figure.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import baselines
import numpy as np
import pandas as pd

REPORTS = 10**7
TIMING_SCRIPT = """
import re, sys, time, crnsim
crnsim.{call}(sys.argv[2])
start = time.perf_counter()
crnsim.{call}(sys.argv[1])
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1000
print(f"{{time.perf_counter() - start:.1f}} s, {{peak}} MB")
"""


def make_long_log(users, density, reports):
    rng = np.random.default_rng(0)
    cells = np.sort(rng.choice(int(reports / density), reports, replace=False))
    rounds, user_indices = np.divmod(cells, users)
    bits = rng.random(reports) < np.where((rounds // 10 % 2 == 1) ^ (user_indices < users // 5), 0.8, 0.1)
    return pd.DataFrame({"round": rounds, "user": user_indices, "report": bits.astype(int)})


def make_sweep_log(sweeps):
    times = pd.date_range("2025-03-01", periods=sweeps, freq="10s").repeat(10)
    low = np.tile(np.arange(10) * 2_000_000 + 400_000_000, sweeps)
    hops = {"date": times.date, "time": times.time, "low": low, "high": low + 2_000_000, "step": 10_000, "samples": 9}
    return pd.concat(
        [pd.DataFrame(hops), pd.DataFrame(np.random.default_rng(0).normal(-30, 1, (len(low), 200)).round(2))], axis=1
    )


def time_reader(name, call, make_log, header=True):
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, "large.csv"), Path(directory, "small.csv")]
        for path, reports in zip(paths, (REPORTS, REPORTS // 1_000), strict=True):
            make_log(reports).to_csv(path, index=False, header=header)
        baseline_seconds = baselines.seconds(lambda: pd.read_csv(paths[0]), 2)
        crnsim_output = subprocess.check_output(
            [sys.executable, "-c", TIMING_SCRIPT.format(call=call), *paths], text=True
        )
        print(f"{name}: {crnsim_output.strip()}; read_csv {baseline_seconds:.1f} s", flush=True)


if __name__ == "__main__":
    time_reader("dense, 50 users", "detect", lambda reports: make_long_log(50, 1, reports))
    time_reader("5% of 1,000 users", "detect", lambda reports: make_long_log(1_000, 0.05, reports))
    time_reader("a sweep log", "occupancy", lambda reports: make_sweep_log(reports // 2_000), header=False)
