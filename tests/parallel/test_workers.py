"""Local workers: authentication, crashes, interrupts and resumption."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time

import numpy as np
import optuna
import pytest

from crnsim import Attack, CrnsimWarning, Detector, OrcaSampler, PluginError, sweep, tune
from crnsim.parallel.workers import Cluster
from helpers import COMMAND, LOOPBACK, scenario


def test_scheduler_and_workers_reject_unauthenticated_client():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with Cluster(1, None).connect_client(1) as client:
        (worker,) = client.cluster.workers.values()
        for address in (client.scheduler.address, worker.address, worker.worker_address):
            assert address.startswith("tls://127.0.0.1:")
            with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=10) as tcp_socket:
                try:
                    greeting = context.wrap_socket(tcp_socket).recv(1)
                except ssl.SSLError, ConnectionError:
                    greeting = b""
            assert greeting == b""  # An authenticated client receives Dask's handshake immediately.
        assert client.submit(abs, -1).result() == 1


def test_worker_crash_is_attributed_only_to_its_point():
    class Fatal(Attack.find("ssdf")):
        def run(self, ctx):
            if self.probability == 0.1:
                os._exit(1)
            yield from super().run(ctx)

    with pytest.warns(CrnsimWarning, match="killed each worker"):
        result = sweep(scenario(rounds=10, attacks=[Fatal()]), {"attacks.0.probability": [0.1, 0.2, 0.3]}, workers=1)
    assert [failure["point"] for failure in result.failures] == [{"attacks.0.probability": 0.1}]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no process groups")
def test_sigint_prints_single_line_and_exits_130(tmp_path):
    (tmp_path / "s.yaml").write_text("rounds: 200000\nreplications: 2\nlog: {traces: false}")
    arguments = [*COMMAND, "sweep", "s.yaml", "--vary", "seed=1:200:1", "--workers", "2"]
    # A job that a shell runs in the background inherits an ignored SIGINT.
    session_options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **session_options) as process:
        while not list(tmp_path.rglob("*.json")) and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("Interrupted. Everything that had finished is kept.\n", 130)


def test_neural_training_is_independent_of_worker_thread_count(client):
    from distributed import Client, LocalCluster

    detector = {"type": "dnn", "training_epochs": 4, "batch_size": 32}
    base = scenario(
        rounds=100, attacks=["ssdf"], detectors=[detector], training={"windows": 60, "calibration_windows": 5}
    )
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as two_thread_client,
    ):
        threaded = sweep(base, {"seed": [1, 2, 3, 4]}, scheduler=two_thread_client).summary()
    assert threaded.equals(sweep(base, {"seed": [1, 2, 3, 4]}, scheduler=client).summary())


def test_corrupt_or_stale_cached_point_is_rerun(client, tmp_path, monkeypatch):
    def count_executed_points():
        steps = []
        sweep(
            scenario(rounds=50),
            {"seed": [1]},
            scheduler=client,
            out=tmp_path,
            progress=lambda *step: steps.append(step),
        )
        return max(0, len(steps) - 1)

    assert (count_executed_points(), count_executed_points()) == (1, 0)
    (path,) = tmp_path.glob("points/*.json")
    saved = json.loads(path.read_text())
    saved[1][0][0][2] += 7
    path.write_text(json.dumps(saved))
    assert (count_executed_points(), count_executed_points()) == (1, 0)
    monkeypatch.setattr("crnsim.parallel.payload.compute_package_digest", lambda: "edited")
    assert count_executed_points() == 1


@pytest.mark.filterwarnings("ignore:Trial")
def test_resume_retries_transiently_failed_trials(client, tmp_path):
    failure_marker = str(tmp_path / "disk full")

    class Fragile(Detector):
        shift: float = 0

        def score(self, reports):
            assert not os.path.exists(failure_marker)  # noqa: PTH110
            return reports.bits.mean(axis=0) + self.shift

    config = {
        "tuning": {"space": {"shift": {"low": 0, "high": 1}}},
        "training": {"windows": 5, "validation_windows": 5},
    }
    base = scenario(rounds=50, attacks=["ssdf"], detectors=[Fragile()], **config)
    (tmp_path / "disk full").touch()
    with pytest.raises(PluginError, match=r"Every trial failed\. The detector"):
        tune(base, trials=3, scheduler=client, out=tmp_path)
    (tmp_path / "disk full").unlink()
    assert np.isfinite(tune(base, trials=3, scheduler=client, out=tmp_path).history.objective).sum() == 3


def test_interrupted_study_creation_leaves_no_database(tmp_path, monkeypatch):
    from crnsim.parallel import search

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "publish_file", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        search._open_database(tmp_path / "study.db")
    assert not list(tmp_path.iterdir())


def test_orca_sampler_supports_hyperband_pruner():
    def compute_objective(trial):
        value = (trial.suggest_float("x", -10, 10) - 3) ** 2
        for step in range(9):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    sampler = OrcaSampler({"x": optuna.distributions.FloatDistribution(-10, 10)}, 60)
    study = optuna.create_study(study_name="s", sampler=sampler, pruner=optuna.pruners.HyperbandPruner(max_resource=9))
    study.optimize(compute_objective, n_trials=60)
    assert study.best_value < 0.5
