"""The k-out-of-n rule with the minimum error probability."""

import numpy as np

from crnsim import theory
from crnsim.base.arrays import Array, Floats, Ints, compute_dot, ratio
from crnsim.base.network_settings import PublicSettings
from crnsim.fusion.vote import Vote


class OptimalVote(Vote, name="optimal_vote"):
    """The minimum-error k-out-of-n rule for the n trusted reports received, after Zhang, Mallik and Letaief (2009).

    k = ceil((ln(P0 / P1) + n ln((1 - Pfa) / (1 - Pd))) / ln(Pd (1 - Pfa) / (Pfa (1 - Pd)))), where P1 is the duty
    cycle, and Pd (from the estimated SNRs) and Pfa are means over those users.
    """

    stateless = True
    takes_stacks = True
    takes_weights = True
    needs_survey = True

    def compute_required_votes(self, voters: Ints, weights: Array, network: PublicSettings) -> Floats:
        total = voters if weights.dtype == bool else weights.sum(axis=-1, dtype=float)
        pd, pfa = (ratio(compute_dot(weights, rate[..., None, :]), total, empty=0.5) for rate in network.reported_rates)
        # Half a vote from either end, so that k lies from 1 to n even if the band is always or never busy.
        return np.clip(theory.optimal_votes(voters, pd, pfa, network.duty_cycle), 0.5, np.maximum(voters - 0.5, 0.5))
