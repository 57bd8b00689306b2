"""The dense baseline of the GRU-SVM paper."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from crnsim_detectors.neural.base import LearningRate, Sizes, TorchDetector, Width

if TYPE_CHECKING:
    from torch import nn


class Dnn(TorchDetector, name="dnn"):
    """Dense ReLU layers on the flattened window."""

    stateless = True
    follows = "Ezhilarasi and Clement (2023)"

    any_length = False

    widths: Annotated[tuple[Width, ...], Field(max_length=16)] = (100, 40, 10)
    """The number of neurons in each hidden layer."""
    learning_rate: LearningRate = 0.003
    """The peak learning rate of Adam's schedule."""

    def network(self, sizes: Sizes) -> nn.Module:
        from torch import nn

        widths = (sizes.steps * sizes.features, *self.widths)
        hidden_layers = (layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU()))
        return nn.Sequential(nn.Flatten(), *hidden_layers, nn.Linear(widths[-1], sizes.outputs))
