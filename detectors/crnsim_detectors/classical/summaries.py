"""Classifiers of summary statistics of each user's window, such as its estimated Pd and Pfa."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from crnsim import Floats, Reports, Search
from crnsim_detectors.classical.base import SklearnDetector
from crnsim_detectors.learning import features


class SummaryDetector(SklearnDetector):
    """A scikit-learn classifier of each user's report rates, given the band's estimated state. Define `estimator`."""

    any_length = needs_survey = True

    def estimate_busy_probability(self, reports: Reports) -> Floats:
        """Return the (windows, rounds) probability that each round was busy."""
        return features.estimate_busy_probability(reports)

    def compute_user_features(self, reports: Reports) -> Floats:
        return features.compute_rate_features(reports, self.estimate_busy_probability(reports))


class NaiveBayes(SummaryDetector, name="naive_bayes"):
    """Gaussian naive Bayes on each user's report rates: P(class | x) is proportional to P(class) prod N(x_i)."""

    stateless = True
    follows = "[32] in Ezhilarasi and Clement (2023)"

    smoothing: Annotated[float, Field(gt=0), Search(1e-6, 1, log=True)] = 1e-3
    """The amount added to each feature's variance, as a fraction of the largest variance."""

    def estimator(self) -> Any:
        from sklearn.naive_bayes import GaussianNB

        return GaussianNB(var_smoothing=self.smoothing)


class Elm(SummaryDetector, name="elm"):
    """An extreme learning machine on each user's report rates x: score = w . cos(W x + b).

    W and b are random and fixed, and w is fitted by ridge regression.
    """

    stateless = True
    follows = "Huang, Zhu and Siew (2006)"

    hidden: Annotated[int, Field(ge=1, le=4_096), Search(20, 300, log=True)] = 240
    """The number of hidden units."""
    gamma: Annotated[float, Field(gt=0), Search(0.02, 7, log=True)] = 0.5
    """Half the variance of the random weights, times the number of inputs."""
    ridge: Annotated[float, Field(gt=0), Search(0.01, 10, log=True)] = 0.01
    """The L2 penalty on the output weights."""

    def estimator(self) -> Any:
        from sklearn import kernel_approximation, linear_model, pipeline, preprocessing

        hidden_layer = kernel_approximation.RBFSampler(
            gamma=self.gamma / self.learned["inputs"].shape[1], n_components=self.hidden
        )
        # In float32 the hidden units are too nearly collinear for the ridge solver.
        return pipeline.make_pipeline(
            preprocessing.FunctionTransformer(np.float64), hidden_layer, linear_model.RidgeClassifier(self.ridge)
        )


class ElmEnsemble(Elm, name="elm_ensemble"):
    """The mean of several extreme learning machines, each with a different hidden layer and 60% of the examples."""

    stateless = True
    follows = "[33] in Ezhilarasi and Clement (2023)"

    members: Annotated[int, Field(ge=1, le=100)] = 5
    """The number of machines in the ensemble."""

    def estimator(self) -> Any:
        from sklearn.ensemble import BaggingClassifier

        return BaggingClassifier(super().estimator(), self.members, max_samples=0.6, bootstrap=False)


class HmmClassifier(SummaryDetector, name="hmm_classifier"):
    """Estimates each user's report rates with a hidden Markov model, and classifies them by boosted trees."""

    stateless = True
    follows = "[36] in Ezhilarasi and Clement (2023)"

    leaves: Annotated[int, Field(ge=2, le=1_000), Search(4, 64, log=True)] = 38
    """The maximum number of leaves in each tree."""

    def estimate_busy_probability(self, reports: Reports) -> Floats:
        from crnsim_detectors.statistical.hmm_kernel import fit_windows

        return np.asarray(fit_windows(reports.signs, 15)[1])

    def estimator(self) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier

        return HistGradientBoostingClassifier(max_leaf_nodes=self.leaves)
