"""On quantised reports, global_pfa is met or refused."""

import itertools

import numpy as np
import pytest
from scipy import stats

from crnsim import InputError
from crnsim.base.noise_law import NoiseDistribution
from crnsim.fusion.discrete import MAX_PFA_RATIO, calibrate_statistic, compute_mean
from helpers import Trace, assert_same, scenario

RULES = ["median", "trimmed_mean", "equal_gain", "maximal_ratio"]
IDLE = {"type": "trace", "states": [0]}


def assert_pfa_met(decisions, pfa):
    low = stats.binom.ppf(1e-4, decisions.size, pfa / MAX_PFA_RATIO)
    high = stats.binom.isf(1e-4, decisions.size, pfa * MAX_PFA_RATIO)
    assert low <= decisions.sum() <= high


@pytest.mark.parametrize(
    ("bits", "pfa", "reporting"), [(2, 0.01, {}), (3, 0.001, {}), (3, 0.05, {}), (3, 0.01, {"loss": 0.2, "snr_db": 10})]
)
def test_soft_rules_meet_global_pfa(bits, pfa, reporting):
    result = scenario(
        rounds=50_000,
        licensed_user=IDLE,
        sensing={"reports": "quantised", "bits": bits},
        reporting=reporting,
        defences=[{"type": rule, "global_pfa": pfa} for rule in RULES],
    ).run()
    for rule in RULES:
        assert_pfa_met(Trace(result, rule).decisions, pfa)


@pytest.mark.parametrize("method", ["average", "w_msr"])
def test_consensus_meets_global_pfa(method):
    fusion = {"type": "consensus", "method": method, "steps": 5}
    result = scenario(rounds=30_000, licensed_user=IDLE, sensing={"reports": "quantised"}, fusion=fusion).run()
    assert_pfa_met(Trace(result).decisions, 0.01)


@pytest.mark.parametrize("rule", [*RULES, "consensus"])
def test_unattainable_global_pfa_is_refused(rule):
    # Three one-bit reports with a local Pfa of 0.1 give at least 0.001.
    config = scenario(
        network={"users": 3, "malicious_users": 0},
        sensing={"reports": "quantised", "bits": 1},
        fusion={"type": rule, "global_pfa": 1e-5},
    )
    with pytest.raises(InputError, match=r"global_pfa .*out of reach.*Set it to 0\.00(1|09)"):
        config.run()


@pytest.mark.parametrize("pfa", [0.05, 1e-4, 1e-8])
def test_importance_sampling_matches_exact_enumeration(pfa):
    distribution = NoiseDistribution(100, (0.9, 1.03, 1.2), (0.5, 0.4, 0.1))
    counts = np.array([row for row in itertools.product(range(21), repeat=3) if sum(row) == 20])
    point = calibrate_statistic(20, distribution, pfa, compute_mean)
    exact_pfa = stats.multinomial.pmf(counts, 20, distribution.probabilities)[
        counts @ distribution.values / 20 > point.threshold
    ].sum()
    assert point.pfa == pytest.approx(exact_pfa, rel=0.1)
    assert exact_pfa == pytest.approx(pfa, rel=0.25)


def test_quantised_rules_do_not_depend_on_block_size():
    config = scenario(
        rounds=200, replications=3, sensing={"reports": "quantised"}, reporting={"loss": 0.01}, defences=RULES
    )
    assert_same(config.run(), config.run(block_rounds=3, batch_networks=2))
