"""The default rule, and thresholds that are set for a global false-alarm probability."""

import numpy as np
import pytest
from scipy import stats

from crnsim import CrnsimWarning, Detector, Fusion, InputError, Scenario
from helpers import Trace, assert_rate, figure, fuse, network, reports_of, scenario

MODES = ("always_busy", "always_idle", "flip", "random")


@pytest.mark.parametrize(
    ("users", "pd", "pfa", "duty_cycle"), [(20, 0.7, 0.1, 0.5), (7, 0.4, 0.01, 0.1), (30, 0.95, 0.4, 0.8)]
)
def test_optimal_vote_minimises_error_for_received_reports(users, pd, pfa, duty_cycle):
    config = {"sensing": {"model": {"type": "rates", "pd": pd, "pfa": pfa}}, "reporting": {"loss": 0.2}}
    config |= {
        "network": {"users": users, "malicious_users": 0},
        "licensed_user": {"type": "markov", "duty_cycle": duty_cycle},
    }
    trace = Trace(Scenario(replications=1, **config).run())
    received_count, k = (trace.reports >= 0).sum(axis=1, keepdims=True), np.arange(1, users + 1)
    errors = duty_cycle * stats.binom.cdf(k - 1, received_count, pd) + (1 - duty_cycle) * stats.binom.sf(
        k - 1, received_count, pfa
    )
    optimal_k = 1 + np.where(k <= received_count, errors, np.inf).argmin(axis=1)
    assert (trace.decisions == (trace.said.sum(axis=1) >= optimal_k) | (received_count[:, 0] == 0)).all()


@pytest.mark.parametrize("mode", MODES)
def test_default_error_orders_clean_oracle_undefended(mode):
    result = Scenario(attacks=[{"type": "ssdf", "mode": mode}]).run()
    clean, none, oracle = (figure(result, "global_error", arm) for arm in ("clean", "none", "oracle"))
    assert clean < 0.004
    assert clean < oracle < none


def test_optimal_vote_applies_weights():
    reports, rule = reports_of([[1, 0, 0, 0, 0, 0]]), Fusion.build("optimal_vote")
    assert not fuse(rule, reports)
    assert fuse(rule, reports, np.array([9.0, 1, 1, 1, 1, 1]))


@pytest.mark.parametrize("fusion", ["optimal_vote", "majority", "equal_gain"])
@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_decisions_are_invariant_to_weight_scale(fusion, scale):
    class Scaled(Detector):
        scale: float

        def score(self, reports):
            return np.zeros(20)

        def weigh(self, reports):
            return np.full(20, self.scale)

    detectors = [Scaled(scale=scale, name="scaled"), Scaled(scale=1, name="plain")]
    result = scenario(fusion=fusion, sensing={"reports": "soft"}, detectors=detectors).run()
    assert (Trace(result, "scaled").decisions == Trace(result, "plain").decisions).all()


def test_uncontrolled_users_count_as_honest():
    result = Scenario(rounds=500, attacks=["pue", {"type": "ssdf", "users": 2}]).run()
    assert (result.users.controlled.sum("user") == 2).all()
    assert figure(result, "reports_per_round", "oracle") == 18


def test_fixed_k_warns_and_share_scales_with_trusted_users():
    config = {"attacks": ["ssdf"], "references": ["oracle"], "replications": 4}
    with pytest.warns(CrnsimWarning, match="oracle errs more than no defence.*k stays 11"):
        scenario(fusion={"type": "k_of_n", "k": 11}, **config).run()
    trace = Trace(scenario(fusion={"type": "k_of_n", "share": 0.55}, **config).run(), "oracle")
    assert (trace.decisions == (trace.said[:, ~trace.malicious].sum(axis=1) >= 8)).all()


@pytest.mark.parametrize(
    ("rule", "config"),
    [
        ("majority", {"reporting": {"loss": 0.5}}),
        ("and", {"reporting": {"loss": 0.5}}),
        ("majority", {"reporting": {"bit_error": 0.05, "loss": 0.1}}),
        ("or", {"network": {"churn": {"mean_present_rounds": 2, "mean_absent_rounds": 2}}}),
    ],
)
def test_global_pfa_is_met_over_lossy_channel(rule, config):
    trace = Trace(scenario(rounds=80_000, fusion={"type": rule, "global_pfa": 0.01}, **config).run())
    assert_rate(trace.decisions[~trace.busy], 0.01)


def test_unattainable_global_pfa_raises_input_error():
    with pytest.raises(InputError, match=r"fusion.global_pfa is 0.01, but .* between 0.642 and 1"):
        Scenario(fusion={"type": "or", "global_pfa": 0.01}, reporting={"bit_error": 0.05})


@pytest.mark.parametrize("rule", [{"steps": 2}, {"method": "w_msr", "discard": 2}])
def test_consensus_meets_global_pfa_without_convergence(rule):
    fusion = {"type": "consensus", "global_pfa": 0.05, **rule}
    trace = Trace(scenario(rounds=16_000, network=network(20), sensing={"reports": "soft"}, fusion=fusion).run())
    assert_rate(trace.decisions[~trace.busy], 0.05)


def test_consensus_selects_honest_users_round_robin():
    config = {"fusion": {"type": "consensus", "steps": 1, "link_loss": 1}, "network": network(4, 1)}
    trace = Trace(scenario(attacks=["ssdf"], **config).run())
    rounds = np.arange(2_000)
    assert (trace.decisions == trace.said[:, ~trace.malicious][rounds, rounds % 4]).all()


def test_soft_threshold_uses_maximum_noise_power():
    sensing = {"reports": "soft", "noise_uncertainty_db": 1, "noise": "worst_case"}
    trace = Trace(scenario(rounds=40_000, sensing=sensing, fusion="equal_gain").run())
    assert_rate(trace.decisions[~trace.busy], 0.01)
