import copy
import re
import sys
import warnings
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from crnsim import Attack, Detector, Scenario, cli
from crnsim.base import registry
from helpers import LOOPBACK

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def restore_registry():
    """A plug-in that a test defines is forgotten after it."""
    Scenario(), Attack.installed(), Detector.installed()
    before = copy.deepcopy(registry.CLASSES)
    yield
    registry.CLASSES.update(before)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the command line within this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["crnsim", *map(str, arguments)])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stopped:
            cli.main()
        out, err = capsys.readouterr()
        # Which test has to compile a kernel depends on their order.
        return SimpleNamespace(code=stopped.value.code, out=out, err=re.sub("Note: compiling.*\n", "", err))

    return run


@pytest.fixture(scope="session")
def client():
    """One local cluster for all the tests that need workers but do not test their start."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        yield own
