"""The GRU cell of Ezhilarasi and Clement (2023), eqs. 6-9.

It applies the reset gate before the recurrent product, whereas torch.nn.GRU applies it after.
"""

import math

import torch
from torch import Tensor, nn

from crnsim_detectors.neural.networks.recurrence import GruLayer, can_use_kernels


class PaperGru(nn.Module):
    """A GRU that maps (batch, steps, features) inputs to its last (batch, hidden) state.

    Attributes:
        weights: (3 * hidden, hidden + features + 1) the rows of the reset gate, the update gate and the candidate,
            with columns for the state, the input and the bias.
    """

    def __init__(self, feature_count: int, hidden_size: int, step_count: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        weights = torch.empty(3 * hidden_size, hidden_size + feature_count + 1).uniform_(-1, 1)
        weights[:, :hidden_size] /= math.sqrt(hidden_size)
        weights[:, hidden_size:] /= math.sqrt(feature_count + 1)
        # The update gate's bias gives time constants up to the window length, so that early steps have a gradient.
        weights[hidden_size : 2 * hidden_size, -1] = -torch.empty(hidden_size).uniform_(1, max(2, step_count)).log()
        self.weights = nn.Parameter(weights)
        self._kernel_layer = GruLayer()

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad or not can_use_kernels(inputs):
            return self.run_torch_reference(inputs)
        return self._kernel_layer(inputs, self.weights).squeeze(1)

    def run_torch_reference(self, inputs: Tensor) -> Tensor:
        """Compute `forward` with torch operations alone, which support any device, dtype and input gradients."""
        hidden_size = self.hidden_size
        gate_weights, candidate_weights = self.weights[:, :hidden_size].T.split(2 * hidden_size, dim=1)
        projected = nn.functional.linear(inputs.transpose(0, 1), self.weights[:, hidden_size:-1], self.weights[:, -1])
        state = inputs.new_zeros(len(inputs), hidden_size)
        for gate_input, candidate_input in zip(*projected.split(2 * hidden_size, dim=2), strict=True):
            reset, update = torch.addmm(gate_input, state, gate_weights).sigmoid().chunk(2, dim=1)
            candidate = torch.addmm(candidate_input, reset * state, candidate_weights).tanh()
            state = torch.lerp(state, candidate, update)
        return state
