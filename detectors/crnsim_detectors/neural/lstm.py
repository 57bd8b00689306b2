"""The LSTM detector of the GRU-SVM and SIOPA papers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from crnsim import Search
from crnsim_detectors.neural.base import Dropout, Sizes, TorchDetector, Width

if TYPE_CHECKING:
    from torch import nn


class Lstm(TorchDetector, name="lstm"):
    """A standard LSTM, whose outputs are averaged over time and read by a linear head."""

    stateless = True
    follows = "Ezhilarasi and Clement (2023)"

    hidden: Width = 32
    """The number of hidden units per layer."""
    layers: Annotated[int, Field(ge=1, le=16), Search(1, 2)] = 1
    """The number of stacked LSTM layers."""
    dropout: Dropout = 0.0
    """The dropout probability before the linear head."""

    def network(self, sizes: Sizes) -> nn.Module:
        from torch import nn

        from crnsim_detectors.neural.networks.layers import MeanLstm

        encoder = MeanLstm(sizes.features, self.hidden, self.layers)
        return nn.Sequential(encoder, nn.Dropout(self.dropout), nn.Linear(self.hidden, sizes.outputs))
