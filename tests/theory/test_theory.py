"""The closed forms, against published check values and brute force."""

import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crnsim import theory
from helpers import REFERENCE_ROWS

PD, PFA = np.array([0.9, 0.8, 0.7, 0.6, 0.95]), np.array([0.05, 0.1, 0.2, 0.15, 0.01])


@pytest.mark.parametrize("row", REFERENCE_ROWS, ids=lambda row: str(row.Index))
def test_energy_detector_matches_reference_table(row):
    threshold = theory.threshold(row.pfa, row.samples, row.sampling)
    model = {
        "signal": row.signal,
        "sampling": row.sampling,
        "fading": row.fading,
        "fading_parameter": row.fading_parameter,
    }
    assert threshold == pytest.approx(row.threshold, rel=1e-10)
    assert theory.false_alarm_probability(threshold, row.samples, row.sampling) == pytest.approx(row.pfa, rel=1e-7)
    assert theory.detection_probability(row.snr_db, threshold, row.samples, **model) == pytest.approx(row.pd, abs=1e-8)


def test_k_out_of_n_matches_reference_values():
    assert [theory.k_of_n(PD, k) for k in range(1, 6)] == pytest.approx([0.99988, 0.99558, 0.94648, 0.72078, 0.28728])
    assert [theory.k_of_n(PFA, k) for k in range(1, 6)] == pytest.approx(
        [0.424414, 0.0788815, 0.0064965, 0.0002065, 1.5e-6]
    )


@given(st.lists(st.floats(0, 1), min_size=1, max_size=7), st.integers(0, 8))
def test_k_out_of_n_equals_enumeration(probabilities, k):
    outcomes = np.array(list(itertools.product([0, 1], repeat=len(probabilities))))
    weights = np.where(outcomes, probabilities, 1 - np.array(probabilities)).prod(axis=1)
    assert theory.k_of_n(probabilities, k) == pytest.approx(weights[outcomes.sum(axis=1) >= k].sum(), abs=1e-12)


def test_log_likelihood_terms_match_reference_value():
    assert np.where([1, 0, 1, 0, 1], *theory.log_likelihood_terms(PD, PFA)).sum() == pytest.approx(6.4391624188)


@pytest.mark.parametrize(
    ("honest", "attacker", "flip_probabilities", "fraction"),
    [
        ((0.9, 0.1), (0.9, 0.1), (1, 1), 1 / 2),
        ((0.9, 0.1), (0.9, 0.1), (0.8, 0.6), 5 / 7),
        ((0.9, 0.1), (0.9, 0.1), (1, 0), 1),
        ((0.9, 0.1), (1, 0), (1, 1), 4 / 9),
        ((0.8, 0.1), (0.99, 0.01), (1, 1), 5 / 12),
    ],
)
def test_blinding_share_equalises_report_probabilities(honest, attacker, flip_probabilities, fraction):
    assert theory.blinding_share(honest, attacker, *flip_probabilities) == pytest.approx(fraction)
    mixed = (1 - fraction) * np.array(honest) + fraction * theory.reported_probability(attacker, *flip_probabilities)
    assert mixed[0] == pytest.approx(mixed[1])


@pytest.mark.parametrize(
    ("fraction", "divergence", "error"),
    [(0, 1.757780, 0.000295706), (0.2, 0.502065, 0.0411890), (0.4, 0.051644, 0.292399)],
)
def test_divergence_and_error_match_reference_below_blinding_share(fraction, divergence, error):
    pd_, pfa = theory.reported_probability([0.9, 0.1], fraction, fraction)
    assert np.dot([pd_, 1 - pd_], theory.log_likelihood_terms(pd_, pfa)) == pytest.approx(divergence, abs=1e-6)
    assert theory.k_of_n([pfa] * 11, 6) == pytest.approx(error, rel=1e-5)


def compute_worst_case_pd(snr_db, samples):
    rho = 10**0.1
    threshold = rho * theory.threshold(0.1, samples)
    return theory.detection_probability(snr_db + 1, threshold * rho, samples, signal="gaussian")


def test_snr_wall_matches_reference_values():
    assert theory.snr_wall_db([0.1, 0.5, 1, 3]) == pytest.approx([-13.3672, -6.3683, -3.3292, 1.7437], abs=1e-4)
    for snr_db, min_samples in ((0, 53), (-2, 427), (-3, 8_004), (-3.3, 1_060_029)):
        assert compute_worst_case_pd(snr_db, min_samples - 1) < 0.9 <= compute_worst_case_pd(snr_db, min_samples)
    assert [compute_worst_case_pd(-3.4, samples) for samples in (1_000, 100_000)] == pytest.approx(
        [0.0703, 0.00074], rel=0.01
    )


@pytest.mark.parametrize(
    ("signal", "best_ms", "pfa", "throughput"),
    [("constant_envelope", 2.58223, 0.0046469, 0.9696508), ("gaussian", 2.58296, 0.0046477, 0.9696427)],
)
def test_optimal_sensing_time_matches_reference_values(signal, best_ms, pfa, throughput):
    samples = np.arange(15_400, 15_600)
    pfas = [theory.false_alarm_probability(theory.threshold_for_pd(0.9, -15, n, signal=signal), n) for n in samples]
    throughputs = theory.normalised_throughput(pfas, samples / 6e6, 0.1)
    best = throughputs.argmax()
    assert samples[best] / 6e3 == pytest.approx(best_ms, abs=2e-4)
    assert (pfas[best], throughputs[best]) == pytest.approx((pfa, throughput), abs=2e-6)


def test_liang_approximation_reproduces_optimal_sensing_time():
    seconds = np.arange(2.5e-3, 2.6e-3, 1e-9)
    pfas = theory.approximate_pfa_for_pd(0.9, -15, seconds * 6e6)
    throughputs = theory.normalised_throughput(pfas, seconds, 0.1)
    best = throughputs.argmax()
    assert seconds[best] * 1e3 == pytest.approx(2.57072, abs=1e-5)
    assert (pfas[best], throughputs[best]) == pytest.approx((0.0045813, 0.9698292), abs=1e-7)
    rates = theory.spectral_efficiency(0.9, pfas, seconds, 0.1, duty_cycle=0.2, link_snr_db=20, snr_db=-15)
    assert seconds[rates.argmax()] * 1e3 == pytest.approx(2.55954, abs=1e-5)


def test_ring_consensus_rates_match_reference_values():
    ring = nx.cycle_graph(10)
    assert theory.consensus_rate(theory.metropolis_weights(ring)) == pytest.approx(0.8726779962)
    assert theory.consensus_rate(np.eye(10) - 0.4564161372 * nx.laplacian_matrix(ring).toarray()) == pytest.approx(
        0.8256645486
    )


@pytest.mark.parametrize(
    ("graph", "largest"),
    [
        (nx.complete_graph(5), 3),
        (nx.complete_graph(7), 4),
        (nx.cycle_graph(10), 1),
        (nx.petersen_graph(), 1),
        (nx.circulant_graph(10, [1, 2]), 2),
        (nx.circulant_graph(10, [1, 2, 3]), 3),
        (nx.cartesian_product(nx.complete_graph(5), nx.path_graph(2)), 1),
    ],
)
def test_is_robust_finds_maximum_robustness(graph, largest):
    assert theory.is_robust(graph, largest)
    assert not theory.is_robust(graph, largest + 1)


def test_circulant_graphs_are_r_s_robust():
    assert theory.is_robust(nx.circulant_graph(10, [1, 2]), 2, 2)
    assert theory.is_robust(nx.circulant_graph(10, [1, 2, 3]), 3, 3)
