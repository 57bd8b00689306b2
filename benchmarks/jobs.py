"""Time whole jobs against an earlier release, on its scenario and entrants: python benchmarks/jobs.py [JOB]...

The jobs are ssdf, label_free, report and arena. It needs a clone with its history.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RELEASE = "675ce5f"
ROOT = Path(__file__).parents[1]
LABEL_FREE = "attacks: [{type: ssdf, probability: 0.8}]\nfusion: majority\ndetectors: [reputation]\n"
DETECTORS = (
    "beta_reputation cnn dawid_skene dnn gru_softmax gru_svm hmm knn logistic_regression lstm neighbour_distance "
    "onion_peeling reputation set_net wsprt"
)
ATTACKS = "always_busy always_idle flip random on_off offset byzantine hit_and_run swing mimic pue jamming"


def time_command(source, arguments, out):
    """Run `crnsim` from the source tree `source` in a subprocess, and return its wall time in seconds."""
    paths = {"PYTHONPATH": os.pathsep.join(map(str, (source, source / "detectors")))}
    command = [sys.executable, "-m", "crnsim", *arguments, "--out", out]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | paths, cwd=out, check=True, capture_output=True)
    return time.perf_counter() - start


def prepare_jobs(release):
    """Write the jobs' inputs in the checkout `release`, and return (arguments, repeat count) by job name."""
    ssdf = release / "scenarios" / "ssdf.yaml"
    label_free = release / "label_free.yaml"
    label_free.write_text(LABEL_FREE)
    time_command(release, ["run", ssdf], release)  # This compiles it, and gives the result to report on.
    entrants = [f"--detector={name}" for name in DETECTORS.split()] + [f"--attack={name}" for name in ATTACKS.split()]
    return {
        "ssdf": (["run", ssdf], 2),
        "label_free": (["run", label_free], 4),
        "report": (["report", release / "ssdf.h5"], 3),
        "arena": (["arena", "--set", "fusion=majority", *entrants], 1),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        release = Path(directory, "release")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, release], check=True)
        subprocess.run(["git", "-C", release, "checkout", "--quiet", RELEASE], check=True)
        # Both get their bytecode, as an installed package has.
        for source in (release, ROOT):
            compileall.compile_dir(source / "crnsim", quiet=1)
            compileall.compile_dir(source / "detectors", quiet=1)
        jobs = prepare_jobs(release)
        for name in sys.argv[1:] or jobs:
            arguments, repeats = jobs[name]
            times = [
                [time_command(source, arguments, tempfile.mkdtemp(dir=directory)) for source in (release, ROOT)]
                for _ in range(repeats)
            ]
            release_seconds, current_seconds = map(min, zip(*times, strict=True))
            print(
                f"{name}: {release_seconds:.1f} s at {RELEASE}, {current_seconds:.1f} s now; "
                f"{current_seconds / release_seconds:.2f} of the time",
                flush=True,
            )
