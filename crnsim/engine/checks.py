"""Checks of a run's defences against the networks that it will sample."""

from crnsim.base.errors import InputError, prefix_error_path
from crnsim.defences.base import Defence
from crnsim.engine.config import RunConfig
from crnsim.engine.replications import ReplicationSampler


def check_networks(config: RunConfig) -> None:
    """Check that every defence can run in every test network.

    Raises:
        InputError: if one cannot, such as consensus on a disconnected graph.
    """
    sampler = ReplicationSampler(config, "test")
    for path, defence in config.defences_by_path.items():
        with prefix_error_path(*path):
            if config.report_type == "quantised":
                defence.check_global_pfa(sampler.sample(0, 1).exact, config.arrival_probability)
            if defence.needs_ground_truth:
                _check_ground_truths(defence, config, sampler)


def _check_ground_truths(defence: Defence, config: RunConfig, sampler: ReplicationSampler) -> None:
    """Check `defence` in the first network or, if the users' positions are random, in every network."""
    geometry = config.network.geometry
    has_random_positions = geometry is not None and geometry.positions_m is None
    for index in range(config.replication_count if has_random_positions else 1):
        try:
            defence.check_network(sampler.sample(index, 1).truth)
        except InputError as error:
            prefix = f"in replication {index} " if has_random_positions else ""
            raise InputError(prefix + error.problem, error.path) from None
