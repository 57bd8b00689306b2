"""A whole run: every arm on every replication, one batch at a time."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

from crnsim.base.progress import Progress, silent
from crnsim.engine.access_arm import run_access_batch
from crnsim.engine.batches import BatchSize, SampledBatch, compute_batch_size, iter_batches
from crnsim.engine.config import RunConfig
from crnsim.engine.driver import run_batch
from crnsim.engine.methods import TrainedMethods
from crnsim.engine.records import StepObserver, StepRecord
from crnsim.engine.replications import ReplicationSampler
from crnsim.engine.traces import TraceWriter


def simulate(
    config: RunConfig,
    get_methods: Callable[[int], TrainedMethods],
    observers: Sequence[StepObserver] = (),
    access_observers: Sequence[StepObserver] = (),
    progress: Progress = silent,
    block_rounds: int | None = None,
    batch_networks: int | None = None,
) -> IO[bytes] | None:
    """Run the defences on the test networks, and then the access policies on the same random samples.

    Args:
        config: the run's configuration.
        get_methods: returns the trained methods for a replication index.
        observers: notified of the defences' steps.
        access_observers: notified of the access policies' steps.
        progress: called after each step.
        block_rounds: the maximum number of rounds that an attack is given at once.
        batch_networks: the maximum number of networks in a batch.

    Returns:
        The temporary HDF5 file of the traces, or None if `config.writes_traces` is False.
    """
    max_networks = 1 if config.trains_each_replication else batch_networks
    arm_names = list(get_methods(0).defences)
    size = _compute_test_batch_size(config, len(arm_names), max_networks, is_sequential=False)
    with contextlib.ExitStack() as exit_stack:
        trace_file = None
        if config.writes_traces:
            writer = exit_stack.enter_context(TraceWriter(config, arm_names, size))
            trace_file = writer.file
            observers = [*observers, writer]
        for batch in _iter_test_batches(config, size):
            records = run_batch(config, get_methods(batch.replications[0].index), observers, batch, block_rounds)
            _consume_records(records, config, progress, "Simulating")
    if config.access_arms:
        size = _compute_test_batch_size(config, len(config.access_arms), max_networks, is_sequential=True)
        for batch in _iter_test_batches(config, size):
            methods = get_methods(batch.replications[0].index)
            records = run_access_batch(config, methods, access_observers, batch, block_rounds)
            _consume_records(records, config, progress, "Transmitting")
    return trace_file


def _compute_test_batch_size(
    config: RunConfig, arm_count: int, max_networks: int | None, *, is_sequential: bool
) -> BatchSize:
    return compute_batch_size(
        config,
        config.replication_count,
        config.round_count,
        arm_count,
        max_networks=max_networks,
        band_count=config.band_count,
        is_sequential=is_sequential,
    )


def _iter_test_batches(config: RunConfig, size: BatchSize) -> Iterator[SampledBatch]:
    sampler = ReplicationSampler(config, "test")
    replications = (
        replication
        for index in range(config.replication_count)
        for replication in sampler.sample_bands(index, config.round_count)
    )
    return iter_batches(replications, size)


def _consume_records(records: Iterable[StepRecord], config: RunConfig, progress: Progress, task: str) -> None:
    """Exhaust one batch's records, and report the run's completed rounds after each."""
    for record in records:
        indices = record.batch.replication_slice
        batch_rounds = (indices.stop - indices.start) * (record.start + record.round_count)
        progress(task, indices.start * config.round_count + batch_rounds, config.replication_count * config.round_count)
