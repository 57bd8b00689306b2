"""The weighted sequential probability ratio test, after Chen, Park and Bian (2008)."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim import Assessment, Detector, Reports, Search, count, ratio, theory
from crnsim_detectors.learning.features import get_window_pd

ErrorProbability = Annotated[float, Field(gt=0, lt=0.5)]


class Wsprt(Detector, name="wsprt"):
    """Scores each user by -reputation / reports, under a sequential test that is weighted by reputation.

    A user's reputation rises by 1 when its report agrees with the test's decision, and falls by 1 when it does not.
    Reports are read in descending order of reputation, and tied users together, so the users' order has no effect.
    Each user's Pd comes from its estimated SNR.
    """

    stateless = needs_survey = True
    follows = "Chen, Park and Bian (2008)"

    grace: Annotated[float, Field(gt=0), Search(1, 20)] = 14.0
    """g: a user with reputation r has weight (r + g) / (max r + g), or 0 if r <= -g. The paper uses 5.51."""
    alpha: ErrorProbability = 1e-5
    """The test's target false-alarm probability."""
    beta: ErrorProbability = 1e-6
    """The test's target miss probability."""

    def assess(self, windows: Reports) -> Assessment:
        from crnsim_detectors.statistical.reputation_kernels import run_sequential_tests

        window_count, _, user_count = windows.bits.shape
        bounds = math.log(self.beta / (1 - self.alpha)), math.log((1 - self.beta) / self.alpha)
        report_llrs = theory.log_likelihood_terms(get_window_pd(windows), windows.network.pfa)
        reputation = np.zeros((window_count, user_count), np.int64)
        run_sequential_tests(windows.signs, reputation, *report_llrs, self.grace, bounds, -1)
        weights = np.maximum(reputation + self.grace, 0)
        scores = ratio(-reputation, count(windows.heard.swapaxes(1, 2)), empty=0)
        return Assessment(scores, ratio(weights, weights.max(axis=1, keepdims=True), empty=0))
