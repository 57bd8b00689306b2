"""Mistakes that people in this field report, each with the right value."""

import numpy as np
import pytest
from scipy import stats

from crnsim import Fading, theory
from crnsim.base.progress import silent
from crnsim.training.windows import collect_training_data
from crnsim_detectors.learning import features
from helpers import Trace, assert_rate, figure, network, scenario


def test_real_sampling_threshold_meets_pfa():
    assert theory.false_alarm_probability(1_000 + stats.norm.isf(0.01) * 1_000**0.5, 1_000, "real") == pytest.approx(
        0.0525, abs=1e-3
    )
    trace = Trace(scenario(network=network(100), sensing={"samples": 1_000, "sampling": "real", "pfa": 0.01}).run())
    assert_rate(trace.said[~trace.busy], 0.01)


def test_fading_gain_is_constant_within_window():
    trace = Trace(scenario(network=network(100, 0, -5.0), sensing={"samples": 100, "pfa": 0.01}).run())
    assert_rate(trace.said[trace.busy], 0.4756)


@pytest.mark.parametrize("type_name", ["none", "rayleigh", "rician", "nakagami"])
def test_gains_have_unit_mean_power(type_name):
    assert Fading.build(type_name).gains(np.random.default_rng(1), (1_000, 100)).mean() == pytest.approx(
        1, abs=4 / 10**2.5
    )


@pytest.mark.parametrize("samples", [50, 5_000])
def test_snr_is_per_sample(samples):
    config = {"channel": {"fading": "none"}, "sensing": {"samples": samples, "reports": "soft"}}
    trace = Trace(scenario(network=network(100, 0, -3.0), **config).run())
    assert trace.energies[trace.busy].mean(dtype=float) == pytest.approx(
        1 + 10**-0.3, abs=4 * (2 / samples / 90_000) ** 0.5
    )


def test_reputation_flags_no_user_in_idle_band():
    config = {"licensed_user": {"type": "markov", "duty_cycle": 0}, "sensing": {"pfa": 1e-9}}
    result = scenario(network=network(10), detectors=["reputation", "beta_reputation", "dawid_skene"], **config).run()
    assert np.isfinite(result.users.score).all()
    assert not result.users.accused.any()


def test_splits_are_disjoint_and_features_are_permutation_equivariant():
    data = collect_training_data(scenario(attacks=["ssdf"], training={"windows": 60}), silent)
    snr_db = [part.reports.network.snr_db[:, 0] for part in (data.training, data.validation)]
    assert len(np.unique(np.concatenate(snr_db))) == 60 + 50
    window, order = data.training.reports[:1], np.random.default_rng(0).permutation(20)
    assert (
        features.compute_per_user_features(window.mapped(lambda array: array[..., order]))
        == features.compute_per_user_features(window)[order]
    ).all()


def test_or_rule_global_pfa_exceeds_local_pfa():
    result = scenario(rounds=20_000, network=network(20), fusion="or").run()
    trace = Trace(result)
    assert_rate(trace.decisions[~trace.busy], 0.878)
    assert figure(result, "local_pfa") == trace.said[~trace.busy].mean()
