"""The coalition defence in plain NumPy, one network and one round at a time. Tests hold kernels.py to it."""

from typing import Any

import numpy as np

from crnsim import Array, Floats
from crnsim_detectors.coalition import interferer_reference, trust_reference
from crnsim_detectors.coalition.hyperparameters import Hyperparameters
from crnsim_detectors.coalition.model import Model
from crnsim_detectors.coalition.state import InterfererState, TrustState


def _select_network(arrays: Any, index: int) -> Any:
    """Return a named tuple like `arrays`, with views of one network's part of each array."""
    return type(arrays)(*(value[index] if isinstance(value, np.ndarray) else value for value in arrays))


def run_reference(
    levels: Array, trust: TrustState, interferer: InterfererState, model: Model, parameters: Hyperparameters
) -> tuple[Floats, Floats]:
    """Decide and learn from (networks, rounds, users) levels, updating both states.

    Returns:
        (networks, rounds) margins, and (networks, rounds) probabilities that an interferer is on.
    """
    outputs = np.empty((*levels.shape[:2], 2))
    for index, network_levels in enumerate(levels):
        arguments = [_select_network(arrays, index) for arrays in (trust, interferer, model)]
        for row, round_levels in enumerate(network_levels):
            outputs[index, row] = _run_round(round_levels, arguments[0], arguments[1], arguments[2], parameters)
    return outputs[..., 0], outputs[..., 1]


def _run_round(
    levels: Array, trust: TrustState, interferer: InterfererState, model: Model, parameters: Hyperparameters
) -> tuple[float, float]:
    margin = trust_reference.decide_occupancy(levels, trust, model, parameters)
    interferer_probability = 0.0
    if model.detects_interferer:
        selected = interferer_reference.select_reports(levels, trust.weights)
        posterior = interferer_reference.infer_interferer(selected, interferer, model)
        if interferer_reference.is_interferer_established(interferer, parameters):
            licensed_margin, interferer_probability = interferer_reference.decide_interferer(posterior)
            margin = min(margin, licensed_margin)
        membership = trust_reference.compute_certain_membership(trust, parameters)
        interferer_reference.learn_interferer(
            selected, posterior, margin > 0, membership, interferer, model, parameters
        )
    trust_reference.learn_trust(levels, trust, model, parameters)
    return margin, interferer_probability
