"""Time and peak memory of every feature, from Python and the command line: python benchmarks/features.py [WORD]...

Each is run at a small size, a typical one and ten times that. From Python it is timed warm, after its imports. The
command line is timed as a whole process, with its files and its page. WORDs select the rows whose names contain them.
"""

import contextlib
import functools
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import baselines
import numpy as np
import pandas as pd
import psutil

import crnsim
from crnsim import AccessPolicy, Attack, Defence, Detector, Fading, Fusion, Scenario

SCALES = {"small": 0.1, "typical": 1, "x10": 10}
USERS = 50
ROUNDS = 20_000
SOFT = {"sensing.reports": "soft"}
MOVING = {
    "network.snr_db": None,
    "network.geometry": {"shadowing_db": 6, "decorrelation_m": 100},
    "network.movement": "random_waypoint",
}


def build_scenario(changes=None, users=USERS, rounds=ROUNDS):
    return Scenario(**baselines.scenario(users, max(1, round(rounds)))).replace(changes or {})


def iter_variants():
    """Yield (row name, scenario overrides) for every model. The overrides apply to `baselines.scenario`."""
    yield "plain", {}
    yield "soft reports", SOFT
    yield "traces", {"log.traces": True}
    yield from ((f"fading {name}", {"channel.fading": name}) for name in Fading.names())
    yield "fading with coherence", {"channel.fading.coherence_rounds": 10}
    yield "channel gaussian signal", {"sensing.signal": "gaussian"}
    yield "channel noise uncertainty", {"sensing.noise_uncertainty_db": 1}
    yield "channel eq. 4", {"sensing.model": "paper_eq4", "sensing.sampling": "real"}
    yield "channel loss and bit errors", {"reporting": {"loss": 0.1, "bit_error": 0.01}}
    yield "channel churn", {"network.churn": {"mean_present_rounds": 200}}
    yield "channel shadowing", {"network.snr_db": None, "network.geometry": {"shadowing_db": 6, "decorrelation_m": 100}}
    yield "channel on-off activity", {"licensed_user": "on_off"}
    yield "sensor antennas", {"sensing.antennas": 4}
    yield "sensor eigenvalue", {"sensing.antennas": 4, "sensing.model": "eigenvalue"}
    yield from ((f"sensor {name}", {"sensing.model": name}) for name in ("matched_filter", "cyclostationary"))
    yield from ((f"reports {name}", {"sensing.reports": name}) for name in ("double_threshold", "quantised"))
    yield "movement", MOVING
    yield "4 bands with movement", MOVING | {"bands": 4}
    yield from ((f"access {name}", {"bands": 4, "access": [name]}) for name in AccessPolicy.names())
    for cls in Defence.installed():
        if not cls().learns:
            changes = {"defences": [cls.type_name]} | (SOFT if cls.needs_soft_reports else {})
            yield f"defence {cls.type_name}", changes
            yield f"reacting to {cls.type_name}", changes | {"attacks": ["hit_and_run"]}
    yield from ((f"attack {name}", {"attacks": [name]}) for name in Attack.names())
    yield "attack jamming both", {"attacks": [{"type": "jamming", "target": "both"}]}
    for name in Fusion.names():
        rule = {"type": name} | ({"k": 10} if name == "k_of_n" else {})
        yield f"fusion {name}", {"fusion": rule} | (SOFT if Fusion.find(name).needs_soft_reports else {})
    yield "fusion consensus w_msr", {"fusion": {"type": "consensus", "method": "w_msr", "link_loss": 0.1}}
    for cls in Detector.installed():
        if not cls().learns:
            yield (
                f"detector {cls.type_name}",
                {"detectors": [cls.type_name]} | (SOFT if cls.needs_soft_reports else {}),
            )


def build_run_case(scenario):
    Path("s.yaml").write_text(scenario.to_yaml())
    reports = scenario.users * scenario.rounds * scenario.replications
    return scenario.run, ["run", "s.yaml", "--no-page"], reports


def build_train_case(name, scale):
    config = {"type": name} | ({"training_epochs": 2} if "training_epochs" in Detector.find(name).model_fields else {})
    scenario = build_scenario(
        {"detectors": [config], "training": {"windows": round(100 * scale), "calibration_windows": 12}}, 20, 200
    )
    Path("s.yaml").write_text(scenario.to_yaml())
    return functools.partial(crnsim.train, scenario), ["train", "s.yaml"], None


def build_score_case(name, scale):
    model = Path(f"{name}.h5")
    if not model.exists():
        build_train_case(name, 1)[0](out=model)
    return build_run_case(
        build_scenario(
            {"detectors": [{"model": model}], "training.calibration_windows": 12}, rounds=ROUNDS / 10 * scale
        )
    )


def save_result(scale):
    return (
        build_scenario({"log.traces": True, "detectors": ["reputation"]}, rounds=ROUNDS * scale)
        .run()
        .save("r.h5", overwrite=True)
    )


def build_read_case(scale):
    path = save_result(scale)
    return lambda: crnsim.Result.load(path).traces.reports.values, None, None


def build_report_case(scale):
    path = save_result(scale)
    return functools.partial(crnsim.report, path), ["report", str(path)], None


def build_sweep_case(scale):
    scenario = build_scenario({"sweep.vary.seed": list(range(round(100 * scale)))}, 20, 200)
    Path("s.yaml").write_text(scenario.to_yaml())
    return functools.partial(crnsim.sweep, scenario), ["sweep", "s.yaml", "--out", tempfile.mkdtemp(dir=".")], None


def build_tune_case(scale):
    scenario = build_scenario({"detectors": ["beta_reputation"]}, 20, 200)
    trials = round(20 * scale)
    Path("s.yaml").write_text(scenario.to_yaml())
    arguments = ["tune", "s.yaml", "--trials", str(trials), "--out", tempfile.mkdtemp(dir=".")]
    return functools.partial(crnsim.tune, scenario, trials=trials), arguments, None


def build_detect_case(scale):
    traces = build_scenario({"log.traces": True}, rounds=ROUNDS * scale).run().traces
    pd.DataFrame(traces.reports.values[0]).add_prefix("u").to_csv("log.csv", index=False)
    return functools.partial(crnsim.detect, "log.csv"), ["detect", "log.csv"], None


def iter_cases():
    """Yield (row name, builder). A builder maps a scale to (Python job, command-line arguments, report count)."""
    for name, changes in iter_variants():
        yield name, lambda scale, changes=changes: build_run_case(build_scenario(changes, rounds=ROUNDS * scale))
    yield (
        "channel sample level",
        lambda scale: build_run_case(build_scenario({"sensing.model": "modulated"}, rounds=200 * scale)),
    )
    yield (
        "shape 3 users",
        lambda scale: build_run_case(build_scenario({"network.malicious_users": 1}, 2, 100_000 * scale)),
    )
    yield (
        "shape 100 rounds of many users",
        lambda scale: build_run_case(build_scenario(users=round(1_000 * scale), rounds=100)),
    )
    yield (
        "shape short replications",
        lambda scale: build_run_case(build_scenario({"replications": round(100 * scale)}, rounds=50)),
    )
    for length in (5, 2_000):
        changes = {"epoch_rounds": length, "detectors": ["reputation"]}
        yield (
            f"shape epochs of {length}",
            lambda scale, changes=changes: build_run_case(build_scenario(changes, rounds=ROUNDS * scale)),
        )
    for name in (cls.type_name for cls in Detector.installed() if cls().learns):
        yield f"train {name}", functools.partial(build_train_case, name)
        yield f"score {name}", functools.partial(build_score_case, name)
    yield from {
        "read traces": build_read_case,
        "sweep": build_sweep_case,
        "tune": build_tune_case,
        "detect a log": build_detect_case,
        "report": build_report_case,
    }.items()


def measure_command(arguments):
    """Run `crnsim` with `arguments`; return its wall time in seconds and its processes' peak memory in MB."""
    start = time.perf_counter()
    peak = 0
    process = psutil.Popen([sys.executable, "-m", "crnsim", *arguments], stdout=subprocess.DEVNULL)

    def poll_memory():
        nonlocal peak
        with contextlib.suppress(psutil.Error):
            while True:
                processes = (process, *process.children(recursive=True))
                peak = max(peak, sum(member.memory_info().rss for member in processes))
                time.sleep(0.02)

    threading.Thread(target=poll_memory, daemon=True).start()
    if process.wait():
        raise SystemExit(f"crnsim {' '.join(arguments)} failed")
    return time.perf_counter() - start, peak / 1e6


def main(name_filters, with_commands):
    per_report = baselines.seconds(lambda: baselines.vectorised_numpy(USERS, 5 * ROUNDS)) / (5 * USERS * ROUNDS)
    heading = "".join(f"{size:>8}" for size in SCALES)
    print(f"{'':<32}{'Python, s':^24}{'x10 against NumPy':^18}{'command, s':^24}{'peak MB':^24}")
    print(f"{'':<32}{heading}{'':18}{2 * heading}")
    for name, build_case in iter_cases():
        if name_filters and not any(name_filter in name for name_filter in name_filters):
            continue
        seconds = []
        commands = []
        for scale in SCALES.values():
            job, arguments, reports = build_case(scale)
            seconds.append(baselines.seconds(job, 1))
            if seconds[-1] < 1 or len(seconds) == 1:  # The first call also pays for imports and compilation.
                seconds[-1] = min(seconds[-1], baselines.seconds(job, 2 if seconds[-1] < 0.3 else 1))
            commands.append(measure_command(arguments) if arguments and with_commands else (np.nan, np.nan))
        ratio = reports * per_report / seconds[-1] if reports else np.nan
        cells = [
            *(f"{duration:8.3f}" for duration in seconds),
            f"{ratio:^18.2f}",
            *(f"{duration:8.2f}" for duration, _ in commands),
        ]
        print(
            f"{name:<32}{''.join(cells)}{''.join(f'{peak:8.0f}' for _, peak in commands)}".replace("nan", "  -"),
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main(
            [name_filter for name_filter in sys.argv[1:] if name_filter != "--python-only"],
            "--python-only" not in sys.argv,
        )
