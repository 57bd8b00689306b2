"""Each sensor, against reference values, its sample-level simulation and the invariants."""

import numpy as np
import pytest
from scipy import stats

from crnsim import InputError, PluginError, Sensor
from crnsim.sensing.eigenvalue_steps import compute_eigenvalue_ratios
from helpers import Trace, assert_rate, figure, network, scenario

UNFADED = {"channel": {"fading": "none"}}


def simulate_local_decisions(sensing, snr_db, users=20, rounds=2_000, **config):
    """Return the users' local decisions in the busy rounds, and those in the idle rounds."""
    trace = Trace(scenario(network=network(users, 0, snr_db), sensing=sensing, rounds=rounds, **UNFADED | config).run())
    return trace.said[trace.busy], trace.said[~trace.busy]


def assert_equal_rates(first_bits, second_bits):
    assert (
        stats.fisher_exact([[bits.sum(), bits.size - bits.sum()] for bits in (first_bits, second_bits)]).pvalue > 1e-4
    )


def test_matched_filter_matches_reference_pd():
    detections, alarms = simulate_local_decisions({"model": "matched_filter"}, -20.0, rounds=10_000)
    assert_rate(detections, 0.76376)
    assert_rate(alarms, 0.1)
    config = {"network": network(5, 0, -20.0), "sensing": {"model": "matched_filter"}, "references": ["theory"]}
    assert figure(scenario(**config, **UNFADED).run(), "local_pd", "theory") == pytest.approx(0.76376, abs=2e-5)


@pytest.mark.parametrize(
    ("samples", "snr_db", "threshold", "pd"), [(200, -10.0, 1.566, 0.833), (2_000, -15.0, 1.151, 0.915)]
)
def test_eigenvalue_sensor_matches_reference_values(samples, snr_db, threshold, pd):
    sensing = {"model": "eigenvalue", "antennas": 4, "samples": samples, "signal": "gaussian"}
    detections, alarms = simulate_local_decisions(sensing, snr_db, rounds=10_000)
    assert_rate(detections, pd)
    assert_rate(alarms, 0.1)
    receiver = scenario(sensing=sensing, **UNFADED).build_receiver()
    assert receiver.law.convert_to_statistic(receiver.threshold) == pytest.approx(threshold, abs=0.0015)
    assert receiver.interpolate_pd(np.array(snr_db)) == pytest.approx(pd, abs=0.008)


@pytest.mark.parametrize("antennas", [2, 3, 8, 32])
def test_eigenvalue_ratios_match_lapack(antennas):
    rng = np.random.default_rng(antennas)
    squares = rng.gamma(
        np.append(40 - np.arange(antennas), np.arange(antennas - 1, 0, -1)), size=(300, 2 * antennas - 1)
    )
    first = squares[:, 0] * 10 ** rng.uniform(0, 6, 300)
    factors = [
        np.diag(np.append(first_square, row[1:antennas])) + np.diag(row[antennas:], -1)
        for first_square, row in zip(first, squares, strict=True)
    ]
    singular = np.linalg.svd(np.sqrt(factors), compute_uv=False)
    assert compute_eigenvalue_ratios(first, squares, 1e-3) == pytest.approx(
        (singular[:, 0] / singular[:, -1]) ** 2, rel=1e-4
    )


@pytest.mark.parametrize(
    ("model", "config", "snr_db"),
    [
        ({"type": "matched_filter"}, {"antennas": 2, "samples": 50}, -18.0),
        ({"type": "matched_filter"}, {"sampling": "real", "samples": 50}, -12.0),
        ({"type": "eigenvalue"}, {"antennas": 3, "samples": 40}, -7.0),
        ({"type": "eigenvalue"}, {"antennas": 2, "samples": 40, "sampling": "real", "signal": "gaussian"}, -3.0),
        ({"type": "cyclostationary", "roll_off": 1}, {"samples": 400}, -4.0),
        ({"type": "cyclostationary", "feature": "cyclic_prefix", "subcarriers": 32}, {"samples": 400}, -5.0),
    ],
)
def test_distribution_matches_sample_level_simulation(model, config, snr_db):
    from_distribution, from_samples = (
        simulate_local_decisions(
            {"model": model | {"sample_level": level}, **config}, snr_db, users=4, rounds=4_000, fusion="or"
        )
        for level in (False, True)
    )
    assert 0.3 < from_distribution[0].mean() < 0.9
    assert_equal_rates(from_distribution[0], from_samples[0])
    assert_equal_rates(from_distribution[1], from_samples[1])


def test_eigenvalue_sensor_detects_10_db_below_snr_wall():
    sensing = {"antennas": 4, "samples": 2_000, "noise_uncertainty_db": 1, "noise": "worst_case"}
    detections, alarms = simulate_local_decisions(sensing | {"model": "eigenvalue"}, -3.3292 - 10)
    assert detections.mean() > 0.95
    assert_rate(alarms, 0.1)
    assert not simulate_local_decisions(sensing, -3.3292 - 10)[0].any()


def test_energy_over_antennas_is_square_law_combining():
    config = {"network": network(20, 0, -12.0), "sensing": {"antennas": 3}, "references": ["theory"]}
    result = scenario(**config).run()
    gains = np.random.default_rng(0).exponential(size=(200_000, 3)).sum(axis=1)
    expected = stats.ncx2.sf(stats.chi2.isf(0.1, 1_200), 1_200, 400 * 10**-1.2 * gains).mean()
    assert_rate(Trace(result).said[Trace(result).busy], expected)
    assert figure(result, "local_pd", "theory") == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize("sensing", [{"model": "matched_filter"}, {"model": "cyclostationary", "samples": 4_000}])
def test_feature_detector_false_alarms_only_on_copied_feature(sensing):
    def simulate_false_alarms(attack):
        return simulate_local_decisions(sensing, -5.0, attacks=[attack | {"snr_db": 0}])[1]

    assert_rate(simulate_false_alarms({"type": "jamming", "mode": "constant"}), 0.1)
    assert_rate(simulate_false_alarms({"type": "pue", "copies_feature": False}), 0.1)
    assert simulate_false_alarms({"type": "pue"}).mean() > 0.95


class Envelope(Sensor):
    def statistic(self, iq):
        return np.abs(iq).mean() - 7


def test_user_defined_sensor_is_calibrated_by_monte_carlo():
    sensing = {"model": Envelope(), "samples": 30}
    detections, alarms = simulate_local_decisions(sensing, -4.0, users=10)
    rng = np.random.default_rng(1)
    noise, busy_noise = rng.normal(0, 0.5**0.5, (2, 100_000, 30, 2)).view(complex)[..., 0]
    pd = np.mean(np.abs(busy_noise + 10**-0.2).mean(axis=1) > np.quantile(np.abs(noise).mean(axis=1), 0.9))
    assert_rate(detections, pd)
    assert_rate(alarms, 0.1)
    assert scenario(sensing=sensing, **UNFADED).build_receiver().interpolate_pd(np.array(-4.0)) == pytest.approx(
        pd, abs=0.02
    )


def test_discrete_statistic_does_not_exceed_target_pfa():
    class Count(Sensor):
        takes_stacks = True

        def statistic(self, iq):
            return (np.abs(iq) ** 2 > 2).sum(axis=(1, 2))

    sensing = {"model": Count(), "samples": 10}
    rate = stats.binom.sf(3, 10, np.exp(-2))  # Three or more would be 0.14.
    assert_rate(simulate_local_decisions(sensing, -4.0)[1], rate)
    assert scenario(sensing=sensing).build_receiver().false_alarm_rates == pytest.approx(rate, abs=0.008)


def test_nan_statistic_raises_plugin_error():
    class Broken(Sensor):
        def statistic(self, iq):
            return np.nan

    with pytest.raises(PluginError, match="sensor 'Broken' gave statistics with NaN"):
        scenario(sensing={"model": Broken()}).run()


@pytest.mark.parametrize("rule", ["equal_gain", "median", "trimmed_mean"])
@pytest.mark.parametrize(
    "sensing", [{"model": "matched_filter"}, {"model": "eigenvalue", "antennas": 4, "noise_uncertainty_db": 1}]
)
def test_soft_rules_meet_global_pfa_with_any_sensor(rule, sensing):
    trace = Trace(scenario(rounds=30_000, sensing=sensing | {"reports": "soft"}, fusion=rule).run())
    assert_rate(trace.decisions[~trace.busy], 0.01)


def test_switch_within_window_gives_partial_signal_pd():
    config = {"licensed_user": {"type": "trace", "states": [0, 1, 1, 0]}, "network": network(1, 0, -8.0)}
    bits = Trace(scenario(rounds=40_000, sensing={"switch_within_window": 1}, **config, **UNFADED).run()).said[4:, 0]
    pd = stats.ncx2.sf(stats.chi2.isf(0.1, 400), 400, 400 * 10**-0.8 * np.linspace(0, 1, 1_001))
    for phase, expected in enumerate([0.1, pd.mean(), pd[-1], pd.mean()]):
        assert_rate(bits[phase::4], expected)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"sensing": {"model": "eigenvalue"}}, "antennas is 1, but the eigenvalue sensor compares antennas"),
        ({"sensing": {"model": "matched_filter", "signal": "gaussian"}}, "needs a signal that it knows"),
        ({"sensing": {"model": "cyclostationary", "samples": 20}}, "needs from 50"),
        ({"sensing": {"model": Envelope(), "samples": 10**6}}, "takes at most 100,000"),
        (
            {"sensing": {"model": "matched_filter", "reports": "soft"}, "defences": ["two_thresholds"]},
            "reads received powers",
        ),
        ({"attacks": [{"type": "pue", "copies_feature": False}]}, "looks for no feature"),
    ],
)
def test_invalid_sensor_config_raises_input_error(config, cause):
    with pytest.raises(InputError, match=cause):
        scenario(**config)
