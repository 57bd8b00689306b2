"""The simulated radio, against the reference table and independent computations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from crnsim import Activity, CrnsimWarning, Fading
from crnsim.base.streams import Streams
from crnsim.radio.geometry import Geometry
from crnsim.radio.markov_chain import simulate_markov_states
from crnsim.sensing.draws import sample_normal_and_gamma
from helpers import REFERENCE_ROWS, Trace, assert_rate, figure, network, scenario, unfaded_pd

NO_FADING = {"fading": "none"}
PARAMETER = {"rician": "k", "nakagami": "m", "lognormal": "sigma_db"}


@pytest.mark.parametrize("row", REFERENCE_ROWS, ids=lambda row: str(row.Index))
def test_simulated_rates_match_reference_table(row):
    fading = {"type": row.fading} | ({PARAMETER[row.fading]: row.fading_parameter} if row.fading in PARAMETER else {})
    sensing = {"samples": row.samples, "pfa": row.pfa, "signal": row.signal, "sampling": row.sampling}
    trace = Trace(
        scenario(seed=row.Index, network=network(100, 0, row.snr_db), channel={"fading": fading}, sensing=sensing).run()
    )
    assert_rate(trace.said[trace.busy], row.pd)
    assert_rate(trace.said[~trace.busy], row.pfa)


@pytest.mark.parametrize("shape", [0.5, 15.5, 16, 199.5, 2_047.5, 1e6])
def test_normal_and_gamma_samples_are_independent_with_exact_marginals(shape):
    normal, gamma = (draws.ravel() for draws in sample_normal_and_gamma(Streams(3)(), shape, (1_001, 1_001)))
    for draws, distribution in ((normal, stats.norm()), (gamma, stats.gamma(shape))):
        assert stats.kstest(draws, distribution.cdf).pvalue > 1e-4
        assert_rate(draws > distribution.isf(1e-3), 1e-3)
        assert_rate(draws < distribution.ppf(2e-4), 2e-4)
    assert_rate((np.abs(normal) > stats.norm.isf(0.05)) & (gamma > stats.gamma.isf(0.1, shape)), 0.01)


def test_gamma_rejection_step_corrects_lower_tail():
    # Without the rejection step, this tail would be 20% too heavy.
    low = np.concatenate(
        [
            sample_normal_and_gamma(Streams(4)(part), 16, (1_000, 2_000))[1] < stats.gamma.ppf(1e-4, 16)
            for part in range(10)
        ]
    )
    assert_rate(low, 1e-4)


@pytest.mark.parametrize(
    ("model", "sampling"),
    [
        ({"pulse": "rectangular", "modulation": "8psk"}, "complex"),
        ({"modulation": "qpsk"}, "complex"),
        ({"modulation": "16qam"}, "complex"),
        ({"modulation": "bpsk"}, "real"),
    ],
)
def test_sample_level_model_matches_exact_distribution(model, sampling):
    sensing = {"samples": 400, "sampling": sampling, "model": {"type": "modulated", **model}}
    trace = Trace(scenario(rounds=4_000, network=network(3, 0, -11.0), channel=NO_FADING, sensing=sensing).run())
    assert_rate(trace.said[trace.busy], unfaded_pd(-11, 400 if sampling == "complex" else 200))
    assert_rate(trace.said[~trace.busy], 0.1)


@pytest.mark.parametrize(
    ("sensing", "variance"), [({"model": "paper_eq4"}, 400), ({}, 600), ({"signal": "gaussian"}, 800)]
)
def test_busy_energy_variance_matches_model(sensing, variance):
    sensing = {"samples": 100, "sampling": "real", "reports": "soft", **sensing}
    trace = Trace(scenario(network=network(100, 0, 0.0), channel=NO_FADING, sensing=sensing).run())
    totals = 100 * trace.energies[trace.busy].astype(float)
    assert totals.mean() == pytest.approx(200, abs=4 * (variance / totals.size) ** 0.5)
    assert totals.var() == pytest.approx(variance, rel=4.5 * (2 / totals.size) ** 0.5)
    assert_rate(trace.said[~trace.busy], 0.1)


@pytest.mark.parametrize(
    ("snr_db", "samples", "pd_"), [(-2, 427, 0.9), (-3.4, 1_000, 0.0703), (-3.4, 100_000, 0.00074)]
)
def test_worst_case_noise_produces_snr_wall(snr_db, samples, pd_):
    sensing = {"samples": samples, "signal": "gaussian", "noise_uncertainty_db": 1, "noise": "worst_case"}
    trace = Trace(scenario(network=network(50, 0, snr_db), channel=NO_FADING, sensing=sensing).run())
    assert_rate(trace.said[trace.busy], pd_)
    assert_rate(trace.said[~trace.busy], 0.1)


def test_uniform_noise_uncertainty_lowers_false_alarm_rate():
    trace = Trace(scenario(network=network(100), sensing={"noise_uncertainty_db": 1}).run())
    excess = 10 ** (np.linspace(0, 2, 20_001) / 10)
    assert_rate(trace.said[~trace.busy], stats.gamma.sf(stats.gamma.isf(0.1, 200) * excess, 200).mean())


def test_throughput_at_optimal_sensing_time():
    sensing = {"samples": 15_493, "sample_rate_hz": 6e6, "target_pd": 0.9}
    result = scenario(
        rounds=400_000, round_s=0.1, network=network(1, 0, -15.0), channel=NO_FADING, sensing=sensing
    ).run()
    trace = Trace(result)
    assert_rate(trace.decisions[trace.busy], 0.9)
    assert_rate(trace.decisions[~trace.busy], 0.0046469)
    assert figure(result, "throughput") == pytest.approx(0.9696508, abs=4 * (0.0046 / 200_000) ** 0.5)
    assert figure(result, "interference") == (trace.busy & ~trace.decisions).mean()


@pytest.mark.parametrize("coherence_rounds", [7, 500])
def test_gain_is_constant_over_coherence_time_across_segments(coherence_rounds):
    experiment = scenario(
        rounds=1_000 - 1_000 % coherence_rounds,
        network=network(1_000, 0, 0.0),
        channel={"fading": {"type": "rayleigh", "coherence_rounds": coherence_rounds}},
        licensed_user={"type": "markov", "duty_cycle": 1},
        sensing={"reports": "soft", "samples": 10**10},
    )
    gains = Trace(experiment.run()).energies - 1
    blocks = gains.reshape(-1, coherence_rounds, 1_000)
    assert np.ptp(blocks, axis=1).max() < 1e-3
    assert stats.kstest(blocks[:, 0].ravel(), "expon").pvalue > 1e-4


@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 1_000))
def test_markov_states_match_reference_loop(p_idle_to_busy, p_busy_to_idle, seed):
    rng = np.random.default_rng(seed)
    state = rng.random(3) < 0.5
    uniforms = rng.random((40, 3))
    for uniform, computed in zip(
        uniforms, simulate_markov_states(state, uniforms, p_idle_to_busy, p_busy_to_idle), strict=True
    ):
        state = np.where(state, uniform < 1 - p_busy_to_idle, uniform < p_idle_to_busy)
        assert (computed == state).all()


def test_markov_activity_has_configured_switching_probabilities():
    activity = {"type": "markov", "duty_cycle": 0.2, "mean_busy_rounds": 4}
    busy = Trace(scenario(rounds=100_000, network=network(1), licensed_user=activity).run()).busy
    assert_rate(~busy[1:][busy[:-1]], 1 / 4)
    assert_rate(busy[1:][~busy[:-1]], 1 / 16)


def test_exponential_on_off_activity_is_markov_chain():
    activity = {"type": "on_off", "busy_s": {"parameters": {"scale": 4}}, "idle_s": {"parameters": {"scale": 12}}}
    busy = Trace(scenario(rounds=100_000, network=network(1), licensed_user=activity).run()).busy
    mixed = 1 - np.exp(-2 * (1 / 4 + 1 / 12))
    assert_rate(~busy[1:][busy[:-1]], 0.75 * mixed)
    assert_rate(busy[1:][~busy[:-1]], 0.25 * mixed)


def test_on_off_activity_starts_in_stationary_distribution():
    duration = {"law": "uniform", "parameters": {"loc": 10, "scale": 0.01}}
    activity = {"type": "on_off", "busy_s": duration, "idle_s": duration | {"parameters": {"loc": 30, "scale": 0.01}}}
    assert_rate(
        scenario(rounds=1, replications=300, network=network(1), licensed_user=activity).run().traces.busy.values, 0.25
    )


def test_trace_activity_repeats(tmp_path):
    (tmp_path / "trace.csv").write_text("Busy\ntrue\nfalse\nfalse\n")
    for source in ({"states": [1, 0, 0]}, {"file": tmp_path / "trace.csv"}):
        trace = Trace(scenario(rounds=7, licensed_user={"type": "trace", **source}).run())
        assert trace.busy.tolist() == [1, 0, 0, 1, 0, 0, 1]


def test_user_defined_activity_and_fading():
    class Beacon(Activity):
        def run(self, ctx):
            while True:
                yield ctx.busy(2)
                yield ctx.idle(3)

    class Doubling(Fading):
        def gains(self, rng, shape):
            return np.full(shape, 2.0)

    experiment = scenario(network=network(100, 0, -13.0), licensed_user=Beacon(), channel={"fading": Doubling()})
    with pytest.warns(CrnsimWarning, match="mean power gain of 2, so snr_db is not the mean"):
        trace = Trace(experiment.run())
    assert (trace.busy == (np.arange(2_000) % 5 < 2)).all()
    assert_rate(trace.said[trace.busy], unfaded_pd(-13 + 10 * np.log10(2)))


def test_snr_follows_from_path_loss():
    geometry = {"positions_m": [[100, 0], [0, 1_000]], "licensed_position_m": [0, 0], "licensed_power_dbm": 20}
    result = scenario(network={"secondary_users": 2, "malicious_users": 0, "geometry": geometry}).run()
    assert result.users.snr_db.values[0] == pytest.approx([20 - 36 - 60 + 100, 20 - 36 - 90 + 100])


def test_shadowing_correlates_with_distance():
    geometry = Geometry(shadowing_db=8, decorrelation_m=50, path_loss_exponent=0)
    rng = np.random.default_rng(5)
    positions_m = np.array([[0, 0], [25, 0], [0, 150.0]])
    draws = np.array([geometry.sample_snr_db(positions_m, (0, 0), 0, rng) for _ in range(600)])
    correlation = np.corrcoef(draws.T)[0, 1:]
    assert np.arctanh(correlation) == pytest.approx(np.arctanh(np.exp([-0.5, -3])), abs=4 / 600**0.5)
    assert draws.std(axis=0) == pytest.approx(8, rel=4 / 1_200**0.5)


def test_churn_matches_configured_rates_and_stays():
    churn = {"mean_present_rounds": 20, "mean_absent_rounds": 5}
    present = Trace(scenario(network=network(100, churn=churn)).run()).reports >= 0
    assert_rate(~present[1:][present[:-1]], 1 / 20)
    assert_rate(present[1:][~present[:-1]], 1 / 5)
    stays = [{"user": 1, "join_round": 3, "leave_round": 5}, {"user": 1, "join_round": 1_900}]
    present = Trace(scenario(network=network(100, churn={"stays": stays})).run()).reports >= 0
    assert np.flatnonzero(present[:, 1]).tolist() == [3, 4, *range(1_900, 2_000)]
    assert np.delete(present, 1, axis=1).all()


def test_report_loss_and_bit_error_rates():
    clear, noisy = (Trace(scenario(reporting=reporting).run()) for reporting in ({}, {"loss": 0.2, "bit_error": 0.05}))
    assert_rate(noisy.reports < 0, 0.2)
    assert_rate((noisy.reports != clear.reports)[noisy.reports >= 0], 0.05)


def test_theory_arm_matches_simulation_within_intervals():
    config = {
        "network": network(5, 0, [-14, -12, -10, -8, -6]),
        "reporting": {"bit_error": 0.02},
        "references": ["theory"],
    }
    result = scenario(rounds=20_000, replications=20, **config).run()
    for metric in ("local_pd", "local_pfa", "global_pd", "global_pfa", "global_error"):
        value, low, high = (figure(result, metric, column=column) for column in ("value", "low", "high"))
        assert figure(result, metric, "theory") == pytest.approx(value, abs=high - low)
