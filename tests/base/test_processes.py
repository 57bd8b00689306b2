"""The process pool: output order, errors, warnings and the workers' lifetime."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

SCRIPT = """
import os, sys, time, warnings
from crnsim.base.processes import map_in_processes, start_worker_processes

MODE = sys.argv[1]
IS_WORKER = __name__ != "__main__"

def compute_square(number):
    time.sleep(0.05)
    if IS_WORKER and number == 19:
        if MODE == "die":
            os._exit(1)
        if MODE == "raise":
            raise ValueError("worker error")
        if MODE == "warn":
            warnings.warn("worker warning")
        if MODE == "block":
            print(os.getpid(), flush=True)
        if MODE in ("block", "raise_in_main"):
            time.sleep(1000)
    if MODE == "raise_in_main" and number == 10:
        raise ValueError("main error")
    return number**2, os.getpid()

def run_extra_job():
    print("extra in", __name__, flush=True)
    raise ValueError

if not IS_WORKER:
    start_worker_processes("slow_import" if MODE == "exit" else "math")
    if MODE == "exit":
        sys.exit()
    extras = [run_extra_job] if MODE == "extra" else []
    try:
        squares, process_ids = zip(*map_in_processes(compute_square, range(20), extras))
    except KeyboardInterrupt:
        sys.exit(130)
    print(list(squares) == [number**2 for number in range(20)], len(set(process_ids)))
"""


@pytest.fixture
def start_script(tmp_path, monkeypatch):
    """A function that starts SCRIPT with one worker, in the given mode."""
    (tmp_path / "job.py").write_text(SCRIPT)
    (tmp_path / "slow_import.py").write_text("import time\ntime.sleep(1000)")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")

    def start_process(mode, **kwargs):
        command = [sys.executable, tmp_path / "job.py", mode]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **kwargs)

    return start_process


def test_outputs_keep_item_order_across_processes(start_script):
    assert start_script("normal").communicate(timeout=60) == ("True 2\n", "")


def test_worker_exception_is_raised_with_its_traceback(start_script):
    stdout, stderr = start_script("raise").communicate(timeout=60)
    assert not stdout
    assert "in compute_square" in stderr
    assert stderr.endswith("ValueError: worker error\n")


def test_worker_death_warns_and_main_process_finishes_items(start_script):
    stdout, stderr = start_script("die").communicate(timeout=60)
    assert stdout == "True 1\n"
    assert stderr.count("UserWarning: A worker process died") == 1


def test_extra_job_runs_only_in_worker_and_may_fail(start_script):
    stdout, stderr = start_script("extra").communicate(timeout=60)
    assert stdout.startswith("True")
    assert stderr == "extra in __mp_main__\n"


def test_worker_warning_is_issued_once(start_script):
    stdout, stderr = start_script("warn").communicate(timeout=60)
    assert stdout == "True 2\n"
    assert stderr.count("UserWarning: worker warning") == 1


def test_main_process_exception_does_not_wait_for_workers(start_script):
    _, stderr = start_script("raise_in_main").communicate(timeout=60)
    assert stderr.endswith("ValueError: main error\n")


def test_exit_does_not_wait_for_worker_imports(start_script):
    assert start_script("exit").communicate(timeout=60) == ("", "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_busy_worker_exits_when_parent_is_stopped(start_script, signal_name):
    process = start_script(
        "block", start_new_session=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    worker = psutil.Process(int(process.stderr.readline()))
    assert worker.ppid() == process.pid
    if signal_name == "SIGINT":
        os.killpg(process.pid, signal.SIGINT)
    else:
        process.kill()
    # The worker inherited the pipes, so they close only when it has exited.
    _, stderr = process.communicate(timeout=60)
    if signal_name == "SIGINT":
        assert (process.returncode, stderr) == (130, "")
