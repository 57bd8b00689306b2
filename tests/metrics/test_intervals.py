"""Interval coverage on distributions whose true values are known."""

import json

import numpy as np
import pytest
from scipy import stats

from crnsim import InputError, Scenario
from crnsim.metrics.intervals import estimate_mean, estimate_rate
from crnsim.metrics.roc import Roc
from crnsim.metrics.system_roc import SystemRoc
from crnsim.results.distribution_free import bound_rate


def assert_covers(low, high, true_value, coverage=0.95):
    covered = (np.asarray(low) <= true_value) & (true_value <= np.asarray(high))
    assert covered.sum() >= stats.binom.ppf(1e-3, covered.size, coverage)


@pytest.mark.parametrize("replications", [10, 50])
def test_rate_and_mean_cover_shifted_exponential_at_bounded_width(replications):
    rates = 0.05 + np.random.default_rng(0).exponential(0.03, (replications, 4_000))
    trials = np.full(rates.shape, 10**5)
    student_width = 2 * stats.t.ppf(0.975, replications - 1) * stats.sem(rates).mean()
    for estimate in (estimate_rate(rates * trials, trials), estimate_mean(rates * trials, trials)):
        assert_covers(estimate.low, estimate.high, 0.08, coverage=0.94)
        assert (estimate.high - estimate.low).mean() < 1.5 * student_width


def test_rate_interval_mirrors_that_of_its_complement():
    events = np.random.default_rng(1).poisson(np.arange(1, 11) ** 2)
    trials = np.full(10, 500)
    np.testing.assert_allclose(
        estimate_rate(events, trials).to_complement()[:3], estimate_rate(trials - events, trials)[:3]
    )


def test_min_errors_cover_one_half_when_scores_carry_no_information():
    rng = np.random.default_rng(2)
    positive = np.tile(np.arange(40) < 20, (10, 1))
    attacker_errors = [Roc(rng.random(positive.shape), positive, ~positive).estimate_min_error() for _ in range(300)]
    tables = rng.multinomial(100, np.full(100, 0.01), (300, 10)).reshape(300, 10, 2, 50)
    decision_errors = [SystemRoc(table, same_trials=False).estimate_min_error() for table in tables]
    for estimates in (attacker_errors, decision_errors):
        _, low, high, _ = zip(*estimates, strict=True)
        assert_covers(low, high, 0.5)


def test_accusation_intervals_cover_when_threshold_is_calibrated_once():
    rng = np.random.default_rng(4)
    positive = np.tile(np.arange(1_000) < 300, (20, 1))
    estimates = []
    for _ in range(150):
        scores = rng.standard_normal(positive.shape) + 2 * positive
        accused = scores > np.quantile(rng.standard_normal(2_000), 0.95)
        pd, pfa = (estimate_rate((accused & users).sum(axis=1), users.sum(axis=1)) for users in (positive, ~positive))
        estimates.append([row[1:3] for row in Roc(scores, positive, ~positive).add_calibration_error(pd, pfa, 100)])
    pd_bounds, pfa_bounds = np.transpose(estimates, (1, 2, 0))
    assert_covers(*pd_bounds, stats.norm.sf(stats.norm.isf(0.05) - 2))
    assert_covers(*pfa_bounds, 0.05)


def test_accusation_intervals_reach_adjacent_levels_of_discrete_scores():
    rng = np.random.default_rng(5)
    positive = np.tile(np.arange(1_000) < 300, (20, 1))
    scores = rng.binomial(10, np.where(positive, 0.5, 0.1))
    pd, pfa = (estimate_rate(((scores > 3) & users).sum(axis=1), users.sum(axis=1)) for users in (positive, ~positive))
    pd, pfa = Roc(scores, positive, ~positive).add_calibration_error(pd, pfa, 100)
    assert pd.high >= (scores[positive] > 2).mean()
    assert pfa.low <= (scores[~positive] > 4).mean()


def test_distribution_free_interval_covers_rare_collapse_that_default_interval_misses():
    rng = np.random.default_rng(3)
    trials = rng.uniform(0.3, 0.7, (50, 200))
    events = trials * np.where(rng.random(trials.shape) < 0.01, 0.901, 0.001)
    low, high = np.transpose([bound_rate(*sample) for sample in zip(events.T, trials.T, strict=True)])
    assert_covers(low, high, 0.01)
    assert np.median(high) < 0.2
    assert (estimate_rate(events * 10**4, trials * 10**4).high >= 0.01).mean() < 0.6


def test_distribution_free_intervals_of_stored_result_contain_default_ones(command, tmp_path):
    result = Scenario(rounds=200, replications=60, attacks=["ssdf"]).run()
    query = "metric in ['global_error', 'global_pd', 'global_pfa', 'total_error']"
    default = result.summary().query(query)
    wide = result.summary("distribution_free").query(query)
    assert ((wide.low <= default.value) & (default.high < wide.high + 1e-3) & (wide.high - wide.low < 0.5)).all()
    path = result.save(tmp_path / "run.h5")
    (row,) = json.loads(command("compare", path, "none", "clean", "--interval", "distribution_free", "--json").out)
    (expected,) = result.compare("none", "clean").itertuples()
    assert 0 < row["low"] < expected.low < expected.high < row["high"]
    assert row["p_value"] == expected.p_value
    with pytest.raises(InputError, match="must be 'default' or 'distribution_free'"):
        result.summary("bootstrap")
