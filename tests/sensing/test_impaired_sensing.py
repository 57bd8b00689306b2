"""The reports of impaired receivers, and the genie's knowledge of them."""

import numpy as np
import pytest
from scipy import stats

from crnsim import Defence, Scenario, Sensor
from crnsim.engine.config import resolve_config
from crnsim.engine.replications import ReplicationSampler
from crnsim.radio.impairments import ImpairmentCursor
from crnsim.sensing.impaired_receiver import ImpairedReceiver
from crnsim.training.windows import collect_training_data
from helpers import Trace, assert_rate, assert_same, figure, network, scenario

IDLE = {"type": "trace", "states": [0]}
UNFADED = {"fading": "none"}
THRESHOLD = stats.chi2.isf(0.1, 400)
ALL_IMPAIRMENTS = {
    "noise_bias_db": 0.1,
    "noise_offset_db": 0.2,
    "noise_drift_db": 0.3,
    "interference": {"users": 3, "duty_cycle": 0.3},
    "self_interference": {},
}


def run_impaired(impairments, **keys):
    return scenario(**{"network": network(6, impairments=impairments), "channel": UNFADED} | keys).run()


def sample_replication(config, band=0):
    return ReplicationSampler(resolve_config(config), "test").sample(0, config.rounds, band=band)


@pytest.mark.parametrize(
    ("impairments", "noise"),
    [
        ({"noise_bias_db": 0.2}, 10**0.02),
        ({"interference": {"users": 6, "inr_db": -10, "duty_cycle": 1}}, 1.1),
        ({"noise_bias_db": -0.3, "self_interference": {"inr_db": -10, "probability": 1}}, 10**-0.03 + 0.1),
    ],
)
def test_energy_detector_rates_match_chi_square(impairments, noise):
    trace = Trace(run_impaired(impairments))
    assert_rate(trace.said[~trace.busy], stats.chi2.sf(THRESHOLD / noise, 400))
    assert_rate(trace.said[trace.busy], stats.ncx2.sf(THRESHOLD / noise, 400, 400 * 10**-0.8 / noise))


def test_energies_scale_by_realised_noise_across_segments():
    keys = {"rounds": 400, "licensed_user": IDLE}
    impaired = sample_replication(scenario(network=network(1_000, impairments=ALL_IMPAIRMENTS), **keys)).radio
    ideal = sample_replication(scenario(network=network(1_000), **keys)).radio
    assert impaired.segment_rounds < 200
    energies = [np.vstack([job().energies for job in radio.iter_segment_jobs()]) for radio in (impaired, ideal)]
    offset_db, drift_db, interference = ImpairmentCursor(impaired.impairments).sample_rounds(400)
    np.testing.assert_allclose(energies[0] / energies[1], 10 ** ((offset_db + drift_db) / 10) + interference, rtol=1e-5)


def test_matched_filter_loses_snr_and_keeps_false_alarm_rate():
    impairments = {"noise_bias_db": 3, "self_interference": {"inr_db": 10, "probability": 1}}
    trace = Trace(run_impaired(impairments, sensing={"model": "matched_filter"}))
    assert_rate(trace.said[~trace.busy], 0.1)
    assert_rate(trace.said[trace.busy], stats.norm.sf(stats.norm.isf(0.1) - (400 * 10**-0.8 / (10**0.3 + 10)) ** 0.5))


class AntennaCorrelation(Sensor):
    takes_stacks = True

    def statistic(self, iq):
        return np.abs((iq[:, 0] * iq[:, 1].conj()).mean(axis=1))


@pytest.mark.parametrize("model", ["exact", "eigenvalue", "cyclostationary", AntennaCorrelation()])
def test_interference_adds_to_jammer_as_second_jammer_does(model):
    keys = {"rounds": 100, "sensing": {"model": model, "antennas": 2, "samples": 128}}
    jammer = {"type": "jamming", "mode": "constant", "snr_db": -10}
    residual = {"self_interference": {"inr_db": -10, "probability": 1}}
    for jammers in ([], [jammer]):
        impaired = Trace(run_impaired(residual, attacks=jammers, **keys))
        jammed = Trace(run_impaired(None, attacks=[*jammers, jammer], **keys))
        assert np.array_equal(impaired.said, jammed.said)


def test_zero_strength_impairments_change_nothing():
    disabled = {"interference": {"duty_cycle": 0}, "self_interference": {"probability": 0}}
    keys = {"rounds": 200, "references": ["genie"]}
    assert_same(run_impaired(disabled, **keys), run_impaired(None, **keys))


def test_bands_share_noise_errors_but_not_interference():
    config = scenario(network=network(6, impairments=ALL_IMPAIRMENTS), bands=2)
    first, second = (
        ImpairmentCursor(sample_replication(config, band).radio.impairments).sample_rounds(50) for band in (0, 1)
    )
    assert np.array_equal(first.compute_noise_gain(), second.compute_noise_gain())
    assert not np.array_equal(first.interference, second.interference)


@pytest.mark.parametrize(
    "changes",
    [
        {"bands": 2, "attacks": ["jamming"]},
        {"sensing.reports": "quantised", "reporting.bit_error": 0.02, "attacks": ["white_box"]},
        {"network.snr_db": None, "network.geometry": {}, "network.movement": "random_waypoint"},
        {"network.impairments": {"noise_offset_db": 0.3}, "sensing.reports": "double_threshold"},
    ],
)
def test_result_is_independent_of_block_and_batch_size(changes):
    keys = {"rounds": 80, "replications": 3, "references": ["genie"]}
    config = scenario(changes, network=network(4, 2, impairments=ALL_IMPAIRMENTS), **keys)
    assert_same(config.run(), config.run(block_rounds=7, batch_networks=1))


def test_training_windows_are_impaired():
    config = Scenario(network=network(6, impairments={"noise_bias_db": 0.2}), training={"windows": 60})
    windows = collect_training_data(config, lambda *_: None, needs_attackers=False).training
    assert_rate(windows.reports.bits[~windows.busy], stats.chi2.sf(THRESHOLD / 10**0.02, 400))


def test_public_settings_do_not_reveal_impairments():
    received = []

    class Recorder(Defence):
        def receive(self, reports):
            received.append((repr(reports.network), *map(list, reports.network.reported_rates)))
            return 0.0

    for impairments in (ALL_IMPAIRMENTS, None):
        run_impaired(impairments, rounds=1, epoch_rounds=1, defences=[Recorder()])
    assert received[0] == received[-1]


@pytest.mark.parametrize("samples", [5, 200, 20_000])
def test_impaired_level_pmf_matches_noncentral_chi_square(samples):
    std = samples**-0.5
    noise = np.exp(std * np.array([-3, -0.4, 0, 0.7, 5]))
    edges = np.exp(std * np.array([-1, 0, 1.3, 3]))
    receiver = scenario(sensing={"samples": samples}, channel=UNFADED).build_receiver()
    snr_db = np.full(5, 10 * np.log10(std))
    pmf = ImpairedReceiver(receiver, noise, np.full(5, std / 2)).level_law(tuple(edges), snr_db)
    total = (noise + std / 2)[:, None]
    cdf = stats.ncx2.cdf(2 * samples * edges / total, 2 * samples, 2 * samples * std / total)
    np.testing.assert_allclose(pmf, np.diff(cdf, prepend=0, append=1), atol=0.003)


@pytest.mark.parametrize(
    ("impairments", "changes"),
    [
        ({"noise_bias_db": 0.2}, {}),
        ({"noise_offset_db": 0.3}, {}),
        ({"noise_drift_db": 0.3}, {}),
        ({"interference": {"users": 4, "duty_cycle": 0.3}}, {}),
        (ALL_IMPAIRMENTS, {"sensing.reports": "soft"}),
        (ALL_IMPAIRMENTS, {"sensing.reports": "quantised", "sensing.signal": "gaussian"}),
        (ALL_IMPAIRMENTS, {"sensing.reports": "double_threshold", "sensing.noise_uncertainty_db": 0.1}),
        (ALL_IMPAIRMENTS, {"attacks": ["jamming"]}),
        ({"self_interference": {"inr_db": 10}}, {"sensing.model": "matched_filter", "network.snr_db": -20}),
        (ALL_IMPAIRMENTS, {"sensing": {"model": "eigenvalue", "antennas": 2, "samples": 128}}),
    ],
)
def test_genie_is_calibrated_and_no_worse_than_chair_varshney(impairments, changes):
    # Independent rounds give the genie no advantage but its knowledge of the impairments.
    keys = {"licensed_user": {"type": "markov", "mean_busy_rounds": 2}, "references": ["genie"], "replications": 4}
    config = scenario(changes, network=network(6, 0, -10, impairments=impairments), fusion="chair_varshney", **keys)
    result = config.run()
    genie_error = figure(result, "global_error", "genie")
    assert genie_error < figure(result, "global_error")
    # No other threshold on its margin does better by more than sampling error.
    assert genie_error - figure(result, "least_error", "genie") < 2 * (genie_error / 8_000) ** 0.5
