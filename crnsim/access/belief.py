"""A link's estimate of the probability that each band is idle."""

import numpy as np

from crnsim.access.base import Feedback, Spectrum
from crnsim.base.arrays import Floats


class IdleBelief:
    """Predicts each band's two-state Markov chain, assuming that observations are correct.

    p' = turn_off + (1 - turn_on - turn_off) p, where p is first set to 1 or 0 if the band was seen usable or not.

    Attributes:
        probabilities: (links, bands) the probability that a band is idle in the next round.
    """

    def __init__(self, spectrum: Spectrum) -> None:
        self._p_busy_to_idle = spectrum.turn_off
        self._correlation = 1 - spectrum.turn_on - spectrum.turn_off
        self.probabilities: Floats = np.broadcast_to(spectrum.idle_share, spectrum.shape)

    def apply_feedback(self, feedback: Feedback) -> None:
        """Condition on the bands observed in `feedback`, and advance the prediction by one round."""
        posterior = np.where(feedback.usable, feedback.usable > 0, self.probabilities)
        self.probabilities = self._p_busy_to_idle + self._correlation * posterior
