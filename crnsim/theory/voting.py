"""Fusion of hard reports that are independent given the licensed user's state."""

import numpy as np
from numpy.typing import ArrayLike

from crnsim.base.arrays import Floats
from crnsim.base.errors import InputError


def k_of_n(probabilities: ArrayLike, k: int) -> Floats:
    """Compute the probability that at least k users report busy: the tail of the Poisson binomial distribution.

    Args:
        probabilities: (..., users) each user's probability of reporting busy.
        k: the number of busy reports required.

    Returns:
        (...) probabilities.
    """
    by_user = np.moveaxis(np.asarray(probabilities, dtype=float), -1, 0)
    pmf = np.zeros((len(by_user) + 1, *by_user.shape[1:]))
    pmf[0] = 1
    for probability in by_user:
        pmf[1:] = pmf[1:] * (1 - probability) + pmf[:-1] * probability
        pmf[0] *= 1 - probability
    return pmf[k:].sum(axis=0)


def local_pfa_for(global_pfa: float, k: int, users: int) -> float:
    """Compute the local false-alarm probability at which a k-out-of-`users` vote has the rate `global_pfa`."""
    from scipy import special

    return float(special.betaincinv(k, users - k + 1, global_pfa))


def local_pfa_through_channel(global_pfa: float, needed: Floats, arrival: float, bit_error: float) -> float:
    """Compute the local false-alarm probability that gives `global_pfa` over a lossy reporting channel.

    A round in which no report arrives is declared busy.

    Args:
        needed: (users + 1,) the busy votes required, indexed by the number of reports received.
        arrival: the probability that a report is received.
        bit_error: the probability that a received report is inverted.

    Raises:
        InputError: if no local probability gives `global_pfa`.
    """
    from scipy import optimize, special

    users = len(needed) - 1
    if arrival == 1 and bit_error == 0 and 1 <= needed[-1] <= users:
        return local_pfa_for(global_pfa, int(needed[-1]), users)
    voters = np.arange(users + 1)
    weights = np.diff(special.bdtr(voters, users, arrival), prepend=0)

    def compute_global_pfa(pfa: float) -> float:
        reported = reported_probability(pfa, bit_error, bit_error)
        tails = special.bdtrc(np.clip(needed - 1, -1, voters), voters, reported)
        return float(weights[0] + weights[1:] @ tails[1:])

    if not compute_global_pfa(0) < global_pfa < compute_global_pfa(1):
        raise InputError(
            f"is {global_pfa:g}, but through this reporting channel the rule's false-alarm probability lies between "
            f"{compute_global_pfa(0):.3g} and {compute_global_pfa(1):.3g} at any threshold. "
            "Set it within that range, or choose another rule.",
            ("global_pfa",),
        )
    return float(
        optimize.brentq(lambda pfa: compute_global_pfa(pfa) - global_pfa, 0, 1, xtol=1e-300, rtol=1e-12, maxiter=2_000)
    )


def optimal_votes(voters: ArrayLike, pd: ArrayLike, pfa: ArrayLike, duty_cycle: float) -> Floats:
    """Compute the vote count above which busy is more probable, for identical users. The optimal k is its ceiling.

    (ln(P0 / P1) + n ln((1 - pfa) / (1 - pd))) / ln(pd (1 - pfa) / (pfa (1 - pd))),
    with n = voters and P1 = duty_cycle = 1 - P0. The array arguments broadcast together.
    """
    clipped_pfa = np.clip(pfa, 1e-15, 1 - 1e-5)
    busy_term, idle_term = log_likelihood_terms(np.clip(pd, clipped_pfa + 1e-6, 1 - 1e-6), clipped_pfa)
    prior = min(max(duty_cycle, 1e-9), 1 - 1e-9)
    return (np.log((1 - prior) / prior) - np.asarray(voters) * idle_term) / (busy_term - idle_term)


def log_likelihood_terms(pd: ArrayLike, pfa: ArrayLike) -> tuple[Floats, Floats]:
    """Compute the log-likelihood ratio of one hard report, after Chair and Varshney (1986).

    Returns:
        ln(pd / pfa) for a busy report, and ln((1 - pd) / (1 - pfa)) for an idle one.
    """
    clipped_pd, clipped_pfa = (np.clip(rate, 1e-15, 1 - 1e-15) for rate in (pd, pfa))
    return np.log(clipped_pd / clipped_pfa), np.log((1 - clipped_pd) / (1 - clipped_pfa))


def reported_probability(sensed: ArrayLike, idle_to_busy: Floats | float, busy_to_idle: Floats | float) -> Floats:
    """Compute the probability of a busy report: sensed (1 - busy_to_idle) + (1 - sensed) idle_to_busy.

    Args:
        sensed: the probability that the user senses busy.
        idle_to_busy: the probability that a sensed idle bit is flipped.
        busy_to_idle: the probability that a sensed busy bit is flipped.
    """
    probability = np.asarray(sensed, dtype=float)
    return probability * (1 - busy_to_idle) + (1 - probability) * idle_to_busy


def blinding_share(
    honest: tuple[float, float], attacker: tuple[float, float], idle_to_busy: float = 1, busy_to_idle: float = 1
) -> float:
    """Compute the attacker fraction at which a random user's report carries no information. Above 1 is unattainable.

    alpha = D_H / (D_H + (a + b - 1) D_B), with D = pd - pfa, a = idle_to_busy and b = busy_to_idle, the flip rates.

    Args:
        honest: an honest user's (pd, pfa).
        attacker: an attacker's (pd, pfa) before falsification.
    """
    honest_gap = honest[0] - honest[1]
    attacker_gap = attacker[0] - attacker[1]
    denominator = honest_gap + (idle_to_busy + busy_to_idle - 1) * attacker_gap
    return honest_gap / denominator if denominator > 0 else np.inf
