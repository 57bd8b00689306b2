"""A sweep on a cluster that gains workers while it runs."""

import concurrent.futures
import time

from distributed import Client, LocalCluster, get_worker

from crnsim import Attack, Scenario, sweep
from helpers import LOOPBACK

TIMEOUT_S = 60


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def test_new_workers_get_points_before_any_point_completes(tmp_path):
    release_file = tmp_path / "release"

    class Blocking(Attack):
        def run(self, ctx):
            (tmp_path / f"worker-{get_worker().name}").touch()
            while not release_file.exists():
                time.sleep(0.05)
            while True:
                yield ctx.sensed()

    def count_busy_workers():
        return len(list(tmp_path.glob("worker-*")))

    scenario = Scenario(rounds=2, replications=1, references=[], attacks=[Blocking()])
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        concurrent.futures.ThreadPoolExecutor(1) as executor,
    ):
        future = executor.submit(sweep, scenario, {"seed": range(40)}, scheduler=client)
        try:
            assert wait_until(lambda: count_busy_workers() == 1)
            cluster.scale(16)
            wait_until(lambda: count_busy_workers() == 16)
            assert count_busy_workers() == 16
        finally:
            release_file.touch()
        assert future.result().failures == []
