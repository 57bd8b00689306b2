"""Replay of measured logs, and the settings that are inferred from SigMF recordings."""

import json
import tarfile
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from crnsim import InputError
from helpers import FAULTS, Trace, assert_rate, figure, scenario

LOG = pd.read_csv(FAULTS / "log.csv")


def test_fusion_rule_uses_measured_rates():
    bits, busy = LOG.drop(columns="truth").to_numpy() == 1, LOG.truth.to_numpy() == 1
    pd_, pfa = bits[busy].mean(axis=0), bits[~busy].mean(axis=0)
    odds = np.where(bits, np.log(pd_ / pfa), np.log((1 - pd_) / (1 - pfa))).sum(axis=1)
    for seed in (1, 2):
        trace = Trace(scenario(measurements={"file": FAULTS / "log.csv"}, fusion="chair_varshney", seed=seed).run())
        assert (trace.decisions == (odds > 0))[np.abs(odds) > 0.2].all()


def test_mimic_preserves_measured_pd():
    config = {"measurements": {"file": FAULTS / "log.csv"}, "network": {"malicious_users": 8}, "attacks": ["mimic"]}
    trace = Trace(scenario(**config).run())
    for user, name in enumerate(LOG.columns[:-1]):
        assert_rate(trace.said[trace.busy, user], LOG[name][LOG.truth == 1].mean())


def test_falsified_energies_are_sampled_from_same_receiver():
    config = {
        "measurements": {"file": FAULTS / "plog.csv"},
        "network": {"malicious_users": 2},
        "sensing": {"reports": "soft"},
    }
    honest, attacked = (Trace(scenario(attacks=attacks, **config).run()) for attacks in ([], ["ssdf"]))
    for user in np.flatnonzero(attacked.malicious):
        falsified = attacked.energies[attacked.lied[:, user], user]
        assert len(falsified) > 300
        assert np.isin(falsified, honest.energies[:, user]).all()


def test_soft_rule_meets_global_pfa_with_unequal_noise(tmp_path):
    rng = np.random.default_rng(0)
    busy = np.arange(12_000) % 4 == 0
    powers = rng.normal(-95, np.linspace(0.1, 0.6, 6), (len(busy), 6)) + 3 * busy[:, None]
    pd.DataFrame(powers).add_prefix("u").assign(truth=busy).to_csv(tmp_path / "log.csv", index=False)
    config = {"sensing": {"reports": "soft"}, "fusion": {"type": "equal_gain", "global_pfa": 0.05}, "rounds": len(busy)}
    trace = Trace(scenario(measurements={"file": tmp_path / "log.csv"}, **config).run())
    assert_rate(trace.decisions[~busy], 0.05)


def test_interval_width_is_independent_of_replication_count():
    widths = []
    for replications in (2, 50):
        result = scenario(measurements={"file": FAULTS / "log.csv"}, replications=replications).run()
        widths.append(figure(result, "global_pd", column="high") - figure(result, "global_pd", column="low"))
    assert widths[0] == pytest.approx(widths[1])


def write_recording(directory, on, *, offset=0, padding=0, name="call"):
    """Write a tone 20 dB over the noise in the 1 ms blocks that are `on`, and return its activity config."""
    rng = np.random.default_rng(0)
    samples = 50 * len(on)
    signal = np.repeat(on, 50) * np.exp(0.4j * np.arange(samples)) + rng.normal(0, 0.07, (samples, 2)) @ [1, 1j]
    np.pad(signal + offset, (0, 50 * padding)).astype(np.complex64).tofile(directory / f"{name}.sigmf-data")
    global_fields = {"core:datatype": "cf32_le", "core:version": "1.0.0", "core:sample_rate": 50_000}
    meta = {"global": global_fields, "captures": [{"core:sample_start": 0}], "annotations": []}
    (directory / f"{name}.sigmf-meta").write_text(json.dumps(meta))
    return {"type": "sigmf", "file": directory / f"{name}.sigmf-meta"}


@pytest.mark.parametrize(
    ("busy_fraction", "impairments"),
    [(0.25, {"offset": 0.6 + 0.3j}), (0.95, {}), (0.25, {"padding": 100}), (0.9, {"offset": 0.5})],
)
def test_recording_occupancy_is_detected_and_reported(tmp_path, busy_fraction, impairments):
    on = np.arange(200) % 20 < 20 * busy_fraction
    result = scenario(rounds=200, licensed_user=write_recording(tmp_path, on, **impairments)).run()
    assert (Trace(result).busy == on).all()
    assert f"busy in {on.sum() / (200 + impairments.get('padding', 0)):.1%}" in result.guesses[0]


def test_recording_without_bursts_requires_threshold(tmp_path):
    activity = write_recording(tmp_path, np.ones(200))
    with pytest.raises(InputError, match=r"always on or always off\. Set threshold_db"):
        scenario(licensed_user=activity)
    assert Trace(scenario(licensed_user=activity | {"threshold_db": -10}).run()).busy.all()


def test_archive_with_two_recordings_is_rejected(tmp_path):
    with tarfile.open(tmp_path / "two.sigmf.gz", "w:gz") as archive:
        for name in "ab":
            write_recording(tmp_path, np.arange(40) % 2, name=name)
            for suffix in ("meta", "data"):
                archive.add(tmp_path / f"{name}.sigmf-{suffix}", f"{name}/{name}.sigmf-{suffix}")
    with pytest.raises(InputError, match="it holds 2"):
        scenario(licensed_user={"type": "sigmf", "file": tmp_path / "two.sigmf.gz"})


def test_long_recording_is_read_in_chunks_and_size_limited(tmp_path, monkeypatch):
    activity = write_recording(tmp_path, np.arange(200) % 4 == 0)
    data = activity["file"].with_suffix(".sigmf-data")
    data.write_bytes(data.read_bytes() * 1_000)
    tracemalloc.start()
    try:
        busy_fraction = scenario(licensed_user=activity).licensed_user.busy_share()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert busy_fraction == 0.25
    assert peak < 0.7 * data.stat().st_size
    monkeypatch.setattr("crnsim.base.limits.DATA_BYTES", 2**20)
    with pytest.raises(InputError, match="over the limit"):
        scenario(licensed_user=activity | {"block_s": 0.002})
