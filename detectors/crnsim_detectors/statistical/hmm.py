"""A hidden Markov model of the band, with two classes of user, after He, Dai and Ning (2013)."""

from typing import Annotated

from pydantic import Field

from crnsim import Assessment, Detector, Reports, Search


class Hmm(Detector, name="hmm"):
    """Fits the band's Markov chain, the emission probabilities of two user classes, and each user's class.

    It needs no labels. score = |d1 - d0| (1 + L / (|L| + 3)) / 2, where d is a class's Pd - Pfa, and L is the user's
    log-likelihood ratio for the class with the lower d. So all scores are near 0 if the classes are alike. If most
    users are attackers, the scores are inverted.
    """

    stateless = True
    follows = "He, Dai and Ning (2013)"

    iterations: Annotated[int, Field(ge=1, le=10_000), Search(1, 30)] = 15
    """The number of expectation-maximisation iterations."""

    def assess(self, windows: Reports) -> Assessment:
        from crnsim_detectors.statistical.hmm_kernel import fit_windows

        scores, _ = fit_windows(windows.signs, self.iterations)
        return Assessment(scores)
