"""Beta reputation, after Josang and Ismail (2002)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim import Assessment, Detector, Reports, Search


class BetaReputation(Detector, name="beta_reputation"):
    """Scores each user by 1 - trust, with trust = (r + 1) / (r + s + 2).

    r and s are exponentially decaying counts of the user's agreements and disagreements with a trust-weighted vote. In
    the next epoch a user's vote is weighted by its trust, or by 0 if that is below 1/2.
    """

    stateless = True
    follows = "Josang and Ismail (2002)"

    forgetting: Annotated[float, Field(gt=0, le=1), Search(0.8, 1)] = 0.98
    """The factor by which both counts decay each round."""

    def assess(self, windows: Reports) -> Assessment:
        from crnsim_detectors.statistical.reputation_kernels import run_beta_vote

        window_count, _, user_count = windows.bits.shape
        counts = np.zeros((2, window_count, user_count))
        unit_votes = np.ones((window_count, user_count))
        run_beta_vote(windows.signs, counts, unit_votes, -unit_votes, self.forgetting, 0.0)
        agreement_counts, report_counts = counts
        trust = (agreement_counts + 1) / (report_counts + 2)
        return Assessment(1 - trust, np.where(trust >= 0.5, trust, 0))
