"""Signals, full disks and concurrent writers: no saved result is lost, and result failure prints one message."""

import os
import signal
import subprocess
import sys
import time

import optuna
import psutil
import pytest

from crnsim import Result
from crnsim.storage import files
from helpers import COMMAND, crnsim_process, scenario

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and resource limits")

BLOCKING_PLUGIN = """
import pathlib, time, numpy as np, crnsim
from typing import Annotated

class Blocking(crnsim.Detector, name="blocking"):
    level: Annotated[float, crnsim.Search(0, 1)] = 0.5

    def fit(self, data):
        with open({directory!r} + "/fits", "a") as log:
            log.write(f"{{self.level}}\\n")
        while len(open({directory!r} + "/fits").readlines()) > int(open({directory!r} + "/allowed").read()):
            pathlib.Path({directory!r}, "blocked").touch()
            time.sleep(0.05)
        return {{"level": np.array(self.level)}}

    def score(self, reports):
        return reports.bits.mean(axis=0) * self.learned["level"] + reports.bits[0]
"""


@pytest.fixture
def study(tmp_path):
    """A directory with one saved result, and a scenario whose training blocks after the fit count in `allowed`."""
    (tmp_path / "blocking.py").write_text(BLOCKING_PLUGIN.format(directory=str(tmp_path)))
    settings = "rounds: 100\nreplications: 4\nattacks: [ssdf]\ntraining: {windows: 5, calibration_windows: 5}"
    (tmp_path / "s.yaml").write_text(f"plugins: [blocking.py]\ndetectors: [blocking]\n{settings}")
    (tmp_path / "allowed").write_text("0")
    scenario(name="s").run().save_in(tmp_path / "out")
    return tmp_path


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send_signal_when_blocked(study, arguments, signal_number):
    process = subprocess.Popen(
        [*COMMAND, *arguments],
        cwd=study,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not (study / "blocked").exists():
        assert process.poll() is None
        time.sleep(0.05)
    time.sleep(0.5)
    children = psutil.Process(process.pid).children(recursive=True)
    # A terminal sends Ctrl-C to the whole group; the out-of-memory killer picks one process.
    if signal_number == signal.SIGINT:
        os.killpg(process.pid, signal_number)
    else:
        process.send_signal(signal_number)
    stderr = process.communicate(timeout=60)[1]
    deadline = time.monotonic() + 30
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline, "a worker outlived its parent process"
        time.sleep(0.05)
    if signal_number == signal.SIGINT:
        assert (process.returncode, stderr) == (130, "Interrupted. Everything that had finished is kept.\n")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
@pytest.mark.parametrize("arguments", [["run", "s.yaml", "--out", "out"], ["train", "s.yaml", "--out", "out/model.h5"]])
def test_signal_during_run_or_training_preserves_saved_results(study, arguments, signal_number):
    before = (study / "out" / "s.h5").read_bytes()
    send_signal_when_blocked(study, arguments, signal_number)
    assert {path.name: path.read_bytes() for path in (study / "out").iterdir()} == {"s.h5": before}


@pytest.mark.parametrize("signal_number", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_interrupted_study_keeps_completed_trials(study, signal_number):
    arguments = [
        "tune",
        "s.yaml",
        "--trials",
        "7",
        "--optimiser",
        "siopa",
        "--workers",
        "1",
        "--out",
        "tuned",
        "--no-page",
    ]
    (study / "allowed").write_text("3")
    send_signal_when_blocked(study, arguments, signal_number)
    storage = f"sqlite:///{study}/tuned/study.db"
    finished = optuna.load_study(study_name=None, storage=storage).get_trials(states=[optuna.trial.TrialState.COMPLETE])
    assert len(finished) == 3

    (study / "allowed").write_text("99")
    (study / "fits").write_text("")
    assert crnsim_process(*arguments, cwd=study).returncode == 0
    history = Result.load(study / "tuned" / "s-tuning.h5").history
    assert len(history) == 7
    assert all(history.objective[trial.number] == trial.value for trial in finished)
    assert not {trial.params["level"] for trial in finished} & set(
        map(float, (study / "fits").read_text().split()[:-1])
    )


def test_kill_during_save_leaves_only_complete_files(tmp_path):
    program = (
        "import crnsim\nresult = crnsim.Scenario(rounds=500).run()\nwhile True: print(result.save_in('.'), flush=True)"
    )
    for delay in (0.003, 0.011, 0.023):
        with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.kill()
    saved = [Result.load(path) for path in tmp_path.glob("*.h5")]
    assert len(saved) >= 3
    assert all(result.traces.equals(saved[0].traces) for result in saved)


@pytest.mark.parametrize(("traces", "limit"), [("false", 10_000), ("true", 10_000), ("true", 90_000)])
def test_full_disk_prints_one_error(study, traces, limit):
    import resource

    (study / "plain.yaml").write_text(f"name: s\nrounds: 1000\nlog: {{traces: {traces}}}")
    completed = crnsim_process(
        "run",
        "plain.yaml",
        "--out",
        "out",
        cwd=study,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (completed.returncode, completed.stderr.count("\n")) == (1, 1)
    assert "File too large" in completed.stderr
    assert [path.name for path in (study / "out").iterdir()] == ["s.h5"]


@pytest.mark.parametrize("subcommand", ["run", "train", "tune", "redteam", "dataset"])
def test_unwritable_directory_fails_before_training(study, command, subcommand):
    (study / "allowed").write_text("99")
    completed = command(subcommand, "s.yaml", "--out", "s.yaml/under-a-file.h5")
    assert completed.code == 2
    assert "Cannot write to the directory" in completed.err
    assert not (study / "fits").exists()


def test_concurrent_runs_in_one_directory_keep_all_results(tmp_path):
    (tmp_path / "s.yaml").write_text("rounds: 500")
    runs = [
        subprocess.Popen([*COMMAND, "run", "s.yaml", "--no-page", "--set", f"seed={seed}"], cwd=tmp_path)
        for seed in (1, 2, 3)
    ]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert sorted(Result.load(path).seed for path in (tmp_path / "results").iterdir()) == [1, 2, 3]


def test_write_file_numbers_names_without_hard_links(tmp_path, monkeypatch):
    def raise_permission_error(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", raise_permission_error)
    paths = [files.write_file(tmp_path / "a.txt", text, if_exists="number") for text in "xy"]
    assert {path.name: path.read_text() for path in paths} == {"a.txt": "x", "a-2.txt": "y"}
