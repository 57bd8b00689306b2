"""The minimum-error fusion rule for independent hard reports."""

import numpy as np

from crnsim import theory
from crnsim.base.arrays import Array, compute_dot
from crnsim.base.network_settings import PublicSettings
from crnsim.base.settings import OpenProbability
from crnsim.defences.rule import Combiner, Fusion, get_trusted_mask


class ChairVarshney(Fusion, name="chair_varshney"):
    """Busy if the reports' log-likelihood ratio exceeds ln(P0 / P1), after Chair and Varshney.

    A busy report adds ln(Pd / Pfa), and an idle one ln((1 - Pd) / (1 - Pfa)). Pd follows from the estimated SNR.
    """

    stateless = True
    takes_stacks = True
    needs_survey = True

    prior_busy: OpenProbability | None = None
    """P1, the prior probability that the band is busy; the licensed user's duty cycle by default."""

    def combiner(self, weights: Array, network: PublicSettings) -> Combiner:
        pd, pfa = (rate[..., None, :] for rate in network.reported_rates)
        busy_terms, idle_terms = theory.log_likelihood_terms(np.minimum(pd, 1 - 1e-6), pfa)
        prior = np.clip(self.prior_busy or network.duty_cycle, 1e-9, 1 - 1e-9)
        is_trusted = get_trusted_mask(weights)
        slope = busy_terms - idle_terms
        intercept = compute_dot(is_trusted, idle_terms) + np.log(prior / (1 - prior))
        return lambda reports: compute_dot(reports.bits & is_trusted, slope) + intercept
