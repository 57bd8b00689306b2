"""Closed forms to check a simulation against. docs/models.md gives the equations."""

from crnsim.theory.consensus import consensus_rate, is_robust, metropolis_weights
from crnsim.theory.detection import (
    approximate_pfa_for_pd,
    detection_probability,
    false_alarm_probability,
    normalised_throughput,
    snr_wall_db,
    spectral_efficiency,
    threshold,
    threshold_for_pd,
)
from crnsim.theory.symmetrisation import compute_symmetrisation_bound
from crnsim.theory.voting import (
    blinding_share,
    k_of_n,
    local_pfa_for,
    local_pfa_through_channel,
    log_likelihood_terms,
    optimal_votes,
    reported_probability,
)

__all__ = [
    "approximate_pfa_for_pd",
    "blinding_share",
    "compute_symmetrisation_bound",
    "consensus_rate",
    "detection_probability",
    "false_alarm_probability",
    "is_robust",
    "k_of_n",
    "local_pfa_for",
    "local_pfa_through_channel",
    "log_likelihood_terms",
    "metropolis_weights",
    "normalised_throughput",
    "optimal_votes",
    "reported_probability",
    "snr_wall_db",
    "spectral_efficiency",
    "threshold",
    "threshold_for_pd",
]
