"""The convolutional baseline of the GRU-SVM paper."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from crnsim_detectors.neural.base import LearningRate, Sizes, TorchDetector, Width

if TYPE_CHECKING:
    from torch import nn


class Cnn(TorchDetector, name="cnn"):
    """1-D convolutions over time, with pooling by two between them, and a linear head on the flattened result."""

    stateless = True
    follows = "Ezhilarasi and Clement (2023)"

    any_length = False

    layers: Annotated[tuple[tuple[Width, Width], ...], Field(min_length=1, max_length=16)] = (
        (64, 16),
        (32, 8),
        (16, 3),
    )
    """The filter count and the kernel size of each layer."""
    learning_rate: LearningRate = 0.003
    """The peak learning rate of Adam's schedule."""

    def network(self, sizes: Sizes) -> nn.Module:
        from crnsim_detectors.neural.networks.layers import build_cnn

        return build_cnn(sizes, self.layers)
