"""scikit-learn's nearest-neighbour classifier, with a search that is several times faster in many dimensions."""

from typing import Any, Self

import numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import validate_data

from crnsim import Array, Floats
from crnsim_detectors.classical.nearest_kernel import NeighbourSearch


class NeighbourVote(KNeighborsClassifier):
    """A `KNeighborsClassifier` that computes Euclidean distances in float32, with a compiled kernel."""

    def fit(self, inputs: Floats, labels: Array) -> Self:
        self.search_ = NeighbourSearch(np.asarray(inputs))
        return super().fit(inputs, labels)

    def kneighbors(self, inputs: Floats, n_neighbors: int | None = None, return_distance: bool = True) -> Any:
        if self.effective_metric_ != "euclidean":
            return super().kneighbors(inputs, n_neighbors, return_distance)
        neighbours = self.search_.find_nearest(
            validate_data(self, inputs, reset=False), n_neighbors or self.n_neighbors
        )
        return neighbours if return_distance else neighbours[1]
