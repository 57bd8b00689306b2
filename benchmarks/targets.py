"""crnsim beside the baselines, in one run: python benchmarks/targets.py [PART]...

The parts are engine, training, lstm, scoring, detectors, start and first_run.
"""

import functools
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import baselines
import numpy as np

import crnsim
from crnsim import Scenario
from crnsim.base.progress import silent
from crnsim.training.calibration import compute_scores
from crnsim.training.windows import collect_training_data

REPORTS = 10**7
LABEL_FREE = [cls.type_name for cls in crnsim.Detector.installed() if not cls().learns]


def time_interleaved(*jobs, repeats=5):
    """Return each job's minimum time in seconds. The runs are interleaved, so that load affects all jobs equally."""
    return np.min([[baselines.seconds(job, 1) for job in jobs] for _ in range(repeats)], axis=0)


def print_row(label, crnsim_seconds, baseline_seconds, target):
    speedup = baseline_seconds / crnsim_seconds
    print(
        f"{label:<58}{crnsim_seconds:>9.3f} s {baseline_seconds:>9.3f} s {speedup:>8.2f}  {target}",
        flush=True,
    )


def benchmark_engine():
    for users, target in ((10, 1.5), (50, 2), (1_000, 2)):
        scenario = Scenario(**baselines.scenario(users, REPORTS // users))
        baseline = functools.partial(baselines.vectorised_numpy, users, REPORTS // users)
        print_row(f"{users} users, against vectorised_numpy", *time_interleaved(scenario.run, baseline), f">= {target}")
    reacting = Scenario(**baselines.scenario(50, 20_000)).replace(
        {"attacks": [{"type": "hit_and_run", "retreat_at": 1}]}
    )
    crnsim_seconds, baseline_seconds = time_interleaved(reacting.run, lambda: baselines.textbook_simpy(50, 2_000))
    print_row("50 users, lying and listening each round, against SimPy", crnsim_seconds, 10 * baseline_seconds, ">= 20")


def time_training_epoch(hidden, batch, steps):
    """Return the seconds of one `crnsim.train` epoch with validation, and of `steps` batches on torch.nn.GRU."""
    windows = batch * steps // 16
    timestamps = []
    sizes = {"windows": windows, "validation_windows": windows // 4, "calibration_windows": 1}
    scenario = Scenario(**baselines.scenario(16, 50)).replace({"training": sizes})
    detector = {"type": "gru_svm", "hidden": hidden, "batch_size": batch, "training_epochs": 3, "device": "cpu"}

    def record_timestamp(stage, *_):
        if stage == "Training gru_svm":
            timestamps.append(time.perf_counter())

    crnsim_seconds = []
    baseline_seconds = []
    for _ in range(3):
        timestamps.clear()
        crnsim.train(scenario, detector, progress=record_timestamp)
        crnsim_seconds.append(np.diff(timestamps)[:2].min())
        baseline_seconds.append(baselines.seconds(lambda: baselines.stock_gru(steps, batch, hidden=hidden), 1))
    return min(crnsim_seconds), min(baseline_seconds)


def benchmark_training():
    print_row("GRU-SVM training epoch, width 32, batch 256", *time_training_epoch(32, 256, 80), ">= 3")
    for hidden, batch in ((8, 16), (8, 1_024), (32, 16), (32, 1_024), (256, 16), (256, 256), (256, 1_024)):
        steps = max(2, min(30, 200_000 // (hidden * batch)))
        print_row(f"  width {hidden}, batch {batch}", *time_training_epoch(hidden, batch, steps), ">= 1")


def benchmark_scoring():
    import torch

    scenario = Scenario(**baselines.scenario(50, 50)).replace({"training.windows": 400})
    data = collect_training_data(scenario, silent)
    gru = torch.nn.GRU(3, 32, batch_first=True)
    head = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))

    @torch.no_grad()
    def score_per_epoch():
        for window in torch.zeros(400, 50, 50, 3):
            head(gru(window)[0][:, -1])

    for name in ("gru_svm", "lstm", "set_net"):
        trained = crnsim.Detector.build({"type": name, "training_epochs": 1, "device": "cpu"}).trained(data)
        score = functools.partial(compute_scores, trained, data.training.reports)
        print_row(
            f"{name} scoring, against one stock GRU call per epoch", *time_interleaved(score, score_per_epoch), ">= 2"
        )


def benchmark_detectors():
    for name in LABEL_FREE:
        undefended = Scenario(**baselines.scenario(50, REPORTS // 50))
        undefended = undefended.replace({"sensing.reports": "soft"}) if name == "outlier_factor" else undefended
        times = time_interleaved(undefended.replace({"detectors": [name]}).run, undefended.run, repeats=3)
        print_row(f"50 users with {name}, against no detector", *times, ">= 0.2")


def benchmark_lstm():
    """Time 50 Adam steps of MeanLstm and of torch.nn.LSTM, on 256 sequences of 50 rounds."""
    import torch

    from crnsim_detectors.neural.networks.layers import MeanLstm

    inputs = torch.randn(256, 50, 3)
    baseline = torch.nn.LSTM(3, 32, batch_first=True)
    threads = torch.get_num_threads()

    def train_model(model, outputs, threads):
        torch.set_num_threads(threads)
        optimiser = torch.optim.Adam(model.parameters())
        for _ in range(50):
            optimiser.zero_grad()
            outputs(inputs).square().mean().backward()
            optimiser.step()

    mean_lstm = MeanLstm(3, 32, 1)
    times = time_interleaved(
        lambda: train_model(mean_lstm, mean_lstm, 1),
        lambda: train_model(baseline, lambda x: baseline(x)[0].mean(dim=1), threads),
    )
    print_row("LSTM training, against torch.nn.LSTM", *times, ">= 2")


def benchmark_startup():
    with tempfile.TemporaryDirectory() as directory:
        bad = Path(directory, "bad.yaml")
        bad.write_text("attacks: [{type: ssdf, probability: 30}]\ndetectors: [gru_svm, lstm]\n")

        def make_python_job(*arguments):
            return functools.partial(subprocess.run, [sys.executable, *arguments], capture_output=True)

        for label, arguments in (("crnsim --help", ["--help"]), ("a bad scenario's error", ["run", str(bad)])):
            times = time_interleaved(
                make_python_job("-m", "crnsim", *arguments), make_python_job("-c", "import numpy, pydantic"), repeats=9
            )
            print_row(f"{label}, against importing numpy and pydantic", *times, ">= 0.2")


def benchmark_first_run():
    """Time ssdf.yaml with an empty cache of compiled kernels, and again with a filled one."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "crnsim", "run", Path(__file__).parents[1] / "scenarios" / "ssdf.yaml"]
        options = {"env": os.environ | {"NUMBA_CACHE_DIR": directory}, "capture_output": True, "check": True}
        job = functools.partial(subprocess.run, [*command, "--out", directory], **options)
        cold = baselines.seconds(job, 1)
        warm = baselines.seconds(job, 2)
        print_row("ssdf.yaml's first run, against a later one", cold, warm, "at most 10 s more")


if __name__ == "__main__":
    print(f"{platform.processor() or platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"{'':<58}{'crnsim':>11} {'baseline':>11} {'ratio':>8}  target")
    parts = {
        "engine": benchmark_engine,
        "training": benchmark_training,
        "lstm": benchmark_lstm,
        "scoring": benchmark_scoring,
        "detectors": benchmark_detectors,
        "start": benchmark_startup,
        "first_run": benchmark_first_run,
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
