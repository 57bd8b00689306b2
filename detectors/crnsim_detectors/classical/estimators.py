"""The GRU-SVM paper's two scikit-learn baselines."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from crnsim import Search
from crnsim_detectors.classical.base import SklearnDetector

_TIE_BREAKER_COUNT = 50


class LogisticRegression(SklearnDetector, name="logistic_regression"):
    """Logistic regression at scikit-learn's defaults, as in the GRU-SVM paper: score = w . window + b."""

    stateless = True
    follows = "Ezhilarasi and Clement (2023)"

    c: Annotated[float, Field(gt=0), Search(1e-4, 100, log=True)] = 1.0
    """The inverse of the L2 regularisation strength."""

    def estimator(self) -> Any:
        from sklearn import linear_model

        return linear_model.LogisticRegression(alpha=1 / self.c)


class Knn(SklearnDetector, name="knn"):
    """Classifies a user's window by a vote of its nearest training examples, as in the GRU-SVM paper.

    Distances are Euclidean, and each score searches all the training examples.
    """

    stateless = True
    follows = "Ezhilarasi and Clement (2023)"

    neighbours: Annotated[int, Field(ge=1, le=10**6), Search(1, 100, log=True)] = 3
    """The number of neighbours that vote. The next 50 only break ties between users."""

    def estimator(self) -> Any:
        from crnsim_detectors.classical.neighbour_vote import NeighbourVote

        # Three votes make only four scores, too coarse to calibrate a false-positive rate. So further neighbours
        # break ties, with a total weight below one vote.
        weights = np.append(np.ones(self.neighbours), np.full(_TIE_BREAKER_COUNT, 0.1 / _TIE_BREAKER_COUNT))
        weights = weights[: len(self.learned["labels"])]
        return NeighbourVote(
            len(weights), algorithm="brute", weights=lambda distances: np.tile(weights, (len(distances), 1))
        )
