"""The GRU, LSTM and nearest-neighbour kernels against reference implementations, at sizes that need padding."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from crnsim_detectors.classical.nearest_kernel import NeighbourSearch
from crnsim_detectors.neural.networks.gru import PaperGru
from crnsim_detectors.neural.networks.layers import MeanLstm


def assert_gradients_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4 * expected.abs().max(), rtol=1e-3)


@pytest.mark.parametrize(
    ("batch_size", "step_count", "feature_count", "hidden_size"),
    [(1, 1, 1, 1), (5, 9, 3, 7), (301, 50, 3, 32), (17, 20, 10, 96), (35, 3, 14, 17)],
)
def test_gru_kernel_matches_reference_outputs_and_gradients(batch_size, step_count, feature_count, hidden_size):
    torch.manual_seed(0)
    gru = PaperGru(feature_count, hidden_size, step_count)
    inputs = 3 * torch.randn(batch_size, step_count, feature_count)
    output_gradient = torch.randn(batch_size, hidden_size)
    state = torch.zeros(batch_size, hidden_size)
    reset_weights, update_weights, candidate_weights = gru.weights.chunk(3)
    for x in torch.cat([inputs, torch.ones(batch_size, step_count, 1)], dim=2).unbind(dim=1):
        reset = torch.sigmoid(torch.cat([state, x], dim=1) @ reset_weights.T)
        update = torch.sigmoid(torch.cat([state, x], dim=1) @ update_weights.T)
        candidate = torch.tanh(torch.cat([reset * state, x], dim=1) @ candidate_weights.T)
        state = update * candidate + (1 - update) * state
    (expected_gradient,) = torch.autograd.grad(state, gru.weights, output_gradient)
    for outputs in (gru(inputs), gru.run_torch_reference(inputs)):
        torch.testing.assert_close(outputs, state, atol=1e-4, rtol=0)
        assert_gradients_close(torch.autograd.grad(outputs, gru.weights, output_gradient)[0], expected_gradient)
    with torch.no_grad():
        torch.testing.assert_close(gru(inputs), state, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("batch_size", "step_count", "feature_count", "hidden_size", "layer_count"),
    [(1, 1, 1, 1, 1), (5, 7, 3, 8, 2), (67, 50, 3, 32, 1), (530, 9, 40, 45, 3), (33, 4, 2, 130, 2)],
)
def test_lstm_kernel_matches_torch_outputs_and_gradients(
    batch_size, step_count, feature_count, hidden_size, layer_count
):
    torch.manual_seed(0)
    encoder = MeanLstm(feature_count, hidden_size, layer_count)
    output_gradient = torch.randn(batch_size, hidden_size)
    inputs = (3 * torch.randn(batch_size, step_count, feature_count)).requires_grad_()
    expected_outputs = encoder.lstm(inputs)[0].mean(dim=1)
    variables = [inputs, *encoder.parameters()]
    expected_gradients = torch.autograd.grad(expected_outputs, variables, output_gradient)
    first_outputs = encoder(inputs)
    for reuses_graph in (True, False, True):  # The second graph overwrites the tapes of the first.
        outputs = first_outputs if reuses_graph else encoder(inputs)
        torch.testing.assert_close(outputs, expected_outputs, atol=1e-4, rtol=0)
        gradients = torch.autograd.grad(outputs, variables, output_gradient, retain_graph=True)
        for gradient, expected_gradient in zip(gradients, expected_gradients, strict=True):
            assert_gradients_close(gradient, expected_gradient)
    with torch.no_grad():
        torch.testing.assert_close(encoder(inputs), expected_outputs, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("point_count", "query_count", "feature_count", "neighbour_count"),
    [(1, 1, 1, 1), (70, 5, 3, 70), (900, 1_100, 150, 53)],
)
def test_neighbour_search_matches_sorted_distances(point_count, query_count, feature_count, neighbour_count):
    rng = np.random.default_rng(5)
    points = 1_000 + rng.normal(size=(point_count, feature_count))
    queries = 1_000 + rng.normal(size=(query_count, feature_count))
    distances, indices = NeighbourSearch(points).find_nearest(queries, neighbour_count)
    all_distances = cdist(queries, points)
    expected = np.sort(all_distances)[:, :neighbour_count]
    np.testing.assert_allclose(np.take_along_axis(all_distances, indices, 1), expected, rtol=1e-5)
    np.testing.assert_allclose(distances, expected, rtol=1e-3)


def test_kernels_pass_on_generic_cpu_with_bounds_checks():
    """Rerun this file and test_lanes.py in a subprocess, since numba reads both variables at import."""
    test_files = [__file__, Path(__file__).with_name("test_lanes.py")]
    completed = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not generic_cpu", *test_files],
        env=os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert "skipped" not in completed.stdout
