"""The symmetrisation bound, against sums over every report pattern."""

import itertools

import numpy as np
import pytest
from scipy import stats

from crnsim import InputError, Scenario
from crnsim.studies.arena_groups import compute_network_bound
from crnsim.theory import compute_symmetrisation_bound


def sum_over_patterns(pd, pfa, duty_cycle, loss):
    total = 0.0
    for pattern in itertools.product(range(3), repeat=len(pd)):
        idle = 1 - duty_cycle
        busy = duty_cycle
        for symbol, user_pd, user_pfa in zip(pattern, pd, pfa, strict=True):
            idle *= ((1 - loss) * (1 - user_pfa), (1 - loss) * user_pfa, loss)[symbol]
            busy *= ((1 - loss) * (1 - user_pd), (1 - loss) * user_pd, loss)[symbol]
        if idle + busy > 0:
            total += idle * busy / (idle + busy)
    return total


@pytest.mark.parametrize("seed", range(28))
def test_bound_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    rates = rng.random((2, seed % 7))
    is_extreme = rng.random(rates.shape) < 0.25
    pd, pfa = np.where(is_extreme, rng.choice([0, 1e-30, 1e-9, 1], rates.shape), rates)
    duty_cycle = rng.choice([0, 0.01, 0.3, 0.5, 0.9])
    loss = rng.choice([0, 0.3])
    expected = sum_over_patterns(pd, pfa, duty_cycle, loss)
    assert compute_symmetrisation_bound(pd, pfa, duty_cycle, loss) == pytest.approx(expected, abs=1e-12)


def test_bound_of_many_identical_users_matches_binomial_sum():
    user_count = 2_000
    idle, busy = (stats.binom.pmf(np.arange(user_count + 1), user_count, rate) / 2 for rate in (0.1, 0.13))
    expected = np.sum(idle * busy / np.maximum(idle + busy, 1e-300))
    assert compute_symmetrisation_bound(np.full(user_count, 0.13), 0.1) == pytest.approx(expected, abs=1e-12)


def test_bound_of_default_network_is_1_16_percent():
    scenario = Scenario()
    snr_db = np.random.default_rng(0).uniform(-10, 0, (5_000, 20 - 2 * 6))
    bounds = compute_symmetrisation_bound(
        scenario.build_receiver().compute_exact_pd(snr_db.ravel()).reshape(-1, 8), 0.1
    )
    assert bounds.mean() == pytest.approx(0.0116, abs=4 * stats.sem(bounds) + 0.00005)
    network_bound = compute_network_bound(scenario.replace({"replications": 500}))
    assert network_bound == pytest.approx(bounds.mean(), abs=4 * bounds.std() / np.sqrt(500))


def test_network_bound_uses_true_duty_cycle_when_attackers_are_half():
    scenario = Scenario(
        network={"users": 10, "malicious_users": 6},
        licensed_user={"type": "markov", "duty_cycle": 0.2},
        assumed={"duty_cycle": 0.5},
    )
    assert compute_network_bound(scenario) == pytest.approx(0.2 * 0.8)


@pytest.mark.parametrize("value", [-0.1, 30, np.nan])
def test_bound_refuses_invalid_probability(value):
    with pytest.raises(InputError, match="pfa has the value"):
        compute_symmetrisation_bound([0.9], [value])
