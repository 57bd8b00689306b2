"""Fusion rules and consensus."""

import dataclasses
import itertools

import networkx as nx
import numpy as np
import pytest
from scipy import optimize, stats

from crnsim import Fusion, theory
from crnsim.fusion.consensus import Consensus, Exchange
from helpers import Trace, assert_rate, figure, fuse, network, reports_of, scenario, unfaded_pd

PD, PFA = np.array([0.9, 0.8, 0.7, 0.6, 0.95]), np.array([0.05, 0.1, 0.2, 0.15, 0.01])
SOFT = {"reports": "soft"}


def sample_five_user_reports(probabilities, rounds=400_000):
    reports = reports_of(np.random.default_rng(2).random((rounds, 5)) < probabilities)
    config = scenario(
        network={"users": 5, "malicious_users": 0}, sensing={"model": {"type": "rates", "pd": PD, "pfa": PFA}}
    )
    return dataclasses.replace(reports, network=config.build_public_settings(config.build_receiver()))


@pytest.mark.parametrize(
    ("rule", "pd", "pfa"),
    [
        ("or", 0.99988, 0.424414),
        ({"type": "k_of_n", "k": 2}, 0.99558, 0.0788815),
        ("majority", 0.94648, 0.0064965),
        ({"type": "k_of_n", "k": 4}, 0.72078, 0.0002065),
        ("and", 0.28728, 0.0000015),
        ({"type": "chair_varshney", "prior_busy": 0.5}, 0.9875, 0.0104725),
        ({"type": "chair_varshney", "prior_busy": 0.2}, 0.97066, 0.0032905),
    ],
)
def test_hard_rules_match_reference_values(rule, pd, pfa):
    assert_rate(fuse(Fusion.build(rule), sample_five_user_reports(PD)), pd)
    assert_rate(fuse(Fusion.build(rule), sample_five_user_reports(PFA)), pfa)


def test_chair_varshney_attains_minimum_error():
    snr_db = [optimize.brentq(lambda level, pd=pd: unfaded_pd(level) - pd, -30, 0) for pd in PD]
    config = {"network": network(5, 0, snr_db), "channel": {"fading": "none"}, "fusion": "chair_varshney"}
    trace = Trace(scenario(rounds=200_000, **config).run())
    outcomes = np.array(list(itertools.product([0, 1], repeat=5)))
    if_busy, if_idle = (np.where(outcomes, probability, 1 - probability).prod(axis=1) for probability in (PD, 0.1))
    assert_rate(trace.decisions[trace.busy], if_busy[if_busy > if_idle].sum())
    assert_rate(trace.decisions[~trace.busy], if_idle[if_busy > if_idle].sum())


def test_majority_tie_is_idle_unless_weighted():
    tied = reports_of([[1, 1, 0, 0]])
    assert not fuse(Fusion.build("majority"), tied)
    assert fuse(Fusion.build("majority"), tied, np.array([1.1, 1, 1, 1]))


@pytest.mark.parametrize("rule_type", ["equal_gain", "maximal_ratio", "median", "trimmed_mean"])
def test_soft_rules_keep_global_pfa_under_report_loss(rule_type):
    config = {
        "sensing": SOFT | {"samples": 20},
        "reporting": {"loss": 0.3},
        "licensed_user": {"type": "markov", "duty_cycle": 0},
    }
    assert_rate(
        Trace(scenario(rounds=100_000, fusion={"type": rule_type, "global_pfa": 0.02}, **config).run()).decisions, 0.02
    )


def test_equal_gain_matches_single_detector_with_pooled_samples():
    config = {"network": network(10, 0, -13.0), "channel": {"fading": "none"}, "sensing": SOFT, "fusion": "equal_gain"}
    trace = Trace(scenario(rounds=40_000, **config).run())
    assert_rate(trace.decisions[trace.busy], unfaded_pd(-13, samples=2_000, pfa=0.01))


@pytest.mark.parametrize(
    ("rule_type", "statistic"),
    [
        ("median", lambda energies, snr: np.median(energies, axis=1)),
        ("trimmed_mean", lambda energies, snr: stats.trim_mean(energies, 0.2, axis=1)),
        ("maximal_ratio", lambda energies, snr: energies @ snr),
    ],
)
def test_soft_rules_threshold_their_statistic(rule_type, statistic):
    snr_db = np.linspace(-20, -10, 11)
    trace = Trace(scenario(network=network(11, 0, snr_db), sensing=SOFT, fusion=rule_type).run())
    values = statistic(trace.energies.astype(float), 10 ** (snr_db / 10))
    assert values[~trace.decisions].max() < values[trace.decisions].min()


@pytest.mark.parametrize("rule", [{"type": "or"}, {"type": "and"}, {"type": "majority"}, {"type": "k_of_n", "k": 3}])
def test_global_pfa_sets_local_threshold(rule):
    trace = Trace(scenario(rounds=60_000, fusion=rule | {"global_pfa": 0.05}).run())
    assert_rate(trace.decisions[~trace.busy], 0.05)


def run_consensus(graph, initial_values, *, fixed_users=(), **config):
    exchange = Exchange(Consensus(**config), graph, [np.random.default_rng(0)])
    is_fixed = np.isin(np.arange(len(graph)), fixed_users)[None, None]
    return exchange.run_steps(np.array([[initial_values]], float), np.ones_like(is_fixed), is_fixed)[0][0, 0]


def test_average_consensus_matches_reference_values():
    ring = nx.cycle_graph(10)
    assert run_consensus(ring, range(10), steps=10)[0] == pytest.approx(4.2417314434)
    assert run_consensus(ring, [100, *range(1, 10)], fixed_users=[0], steps=2_000) == pytest.approx(100)
    assert run_consensus(ring, range(10), steps=500, link_loss=0.3) == pytest.approx(4.5)


def test_average_consensus_matches_metropolis_matrix_power():
    graph, initial_values = nx.barbell_graph(4, 2), np.arange(10.0) ** 2
    assert run_consensus(graph, initial_values, steps=7) == pytest.approx(
        np.linalg.matrix_power(theory.metropolis_weights(graph), 7) @ initial_values
    )


def test_w_msr_matches_reference_values():
    complete_graph, config = nx.complete_graph(5), {"method": "w_msr", "discard": 1}
    assert run_consensus(complete_graph, [1, 2, 3, 4, 100], fixed_users=[4], steps=1, **config)[:4] == pytest.approx(
        [2.5, 3, 3, 3]
    )
    assert run_consensus(complete_graph, [1, 2, 3, 4, 100], fixed_users=[4], steps=100, **config)[:4] == pytest.approx(
        3
    )
    assert run_consensus(complete_graph, [1, 2, 3, 100, 100], fixed_users=[3, 4], steps=300, **config) == pytest.approx(
        100
    )
    matched = nx.disjoint_union(complete_graph, complete_graph)
    matched.add_edges_from((node, node + 5) for node in range(5))
    assert run_consensus(matched, [0] * 5 + [1] * 5, steps=50, **config).tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize(("reports", "centre"), [("soft", "equal_gain"), ("hard", "majority")])
def test_consensus_on_complete_graph_matches_centralised_rule(reports, centre):
    config = {"network": network(9, 0, -13.0), "sensing": {"reports": reports}}
    consensus_trace = Trace(scenario(fusion={"type": "consensus", "graph": "complete", "steps": 2}, **config).run())
    assert (consensus_trace.decisions == Trace(scenario(fusion=centre, **config).run()).decisions).all()


def test_w_msr_tolerates_attacker_that_biases_average():
    config = {"network": network(11, 1), "sensing": SOFT, "attacks": [{"type": "offset", "offset_db": 10}]}
    average_result, w_msr_result = (
        scenario(fusion={"type": "consensus", "method": method}, **config).run() for method in ("average", "w_msr")
    )
    assert figure(average_result, "global_pfa") == 1
    assert figure(w_msr_result, "global_pfa") < 0.15


def test_message_count_excludes_lost_messages():
    fusion = {"type": "consensus", "graph": {"type": "ring", "reach": 2}, "steps": 5, "link_loss": 0.25}
    delivered = figure(scenario(network=network(10), fusion=fusion).run(), "messages_per_round") * 2_000 / 2
    low, high = stats.binom.interval(1 - 1e-4, 2_000 * 5 * 20, 0.75)
    assert low <= delivered <= high
