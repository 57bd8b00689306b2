"""What many tests share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from crnsim import Reports, Scenario

ROOT = Path(__file__).parents[1]
DATA = Path(__file__).parent / "data"
FAULTS = DATA / "faults"
REFERENCE_ROWS = list(pd.read_csv(DATA / "energy_detector.csv").itertuples())
COMMAND = [sys.executable, "-m", "crnsim"]
LOOPBACK = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}, "host": "127.0.0.1"}


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{path} is other people's data, which is not part of this repository")
    return path


def scenario(changes=None, **keys):
    """One replication under the majority rule with no references, unless the keys say otherwise."""
    return Scenario(**({"rounds": 2_000, "replications": 1, "references": [], "fusion": "majority"} | keys)).replace(
        changes or {}
    )


def network(honest, malicious=0, snr_db=-8.0, **keys):
    return {"secondary_users": honest, "malicious_users": malicious, "snr_db": snr_db, **keys}


def figure(result, metric, arm="none", column="value"):
    return result.summary().set_index(["arm", "metric"])[column][arm, metric]


def assert_rate(events, probability):
    """The flags are independent trials of this probability, within a band that fails one seed in 10,000."""
    events = np.asarray(events)
    low, high = stats.binom.interval(1 - 1e-4, events.size, probability)
    assert events.size > 0
    assert low <= events.sum() <= high, f"{events.mean():.5f} of {events.size}, expected {probability:.5f}"


class Trace:
    """The first replication's traces as arrays."""

    def __init__(self, result, arm="none"):
        traces = result.traces.isel(replication=0).sel(arm=arm)
        vars(self).update({name: values.values for name, values in traces.items()})
        self.malicious = result.users.malicious.values[0]
        self.said = self.reports == 1


def unfaded_pd(snr_db, samples=200, pfa=0.1):
    """From scipy.stats, so that it shares no formula with crnsim.theory."""
    return stats.ncx2.sf(stats.chi2.isf(pfa, 2 * samples), 2 * samples, 2 * samples * 10 ** (np.asarray(snr_db) / 10))


def reports_of(values, *, soft=False, snr_db=-5.0):
    """Reports from bits, or from energies if `soft`, with NaN for a missing one."""
    values = np.asarray(values, float)
    keys = Scenario(network=network(values.shape[-1]), sensing={"reports": "soft" if soft else "hard"})
    public = keys.build_public_settings(keys.build_receiver()).mapped(lambda nominal: np.full(nominal.shape, snr_db))
    bits = values > public.threshold if soft else values == 1
    return Reports(bits, ~np.isnan(values), values.astype(np.float32) if soft else None, public)


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.summary(), other.summary(), check_exact=True)
    assert one.traces.equals(other.traces)
    assert one.users.equals(other.users)


def fuse(rule, reports, trust=None):
    """A rule's decisions on (rounds, users) reports, with no simulation. Consensus gives its ideal outcome."""
    rule = rule.clone()
    rule.setup(reports.network)
    return rule.preview(reports, None if trust is None else np.atleast_2d(trust)).margin > 0


def crnsim_process(*arguments, cwd, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, **options)
