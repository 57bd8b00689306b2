"""Partitioning of replications into batches, and of each batch's rounds into steps."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from crnsim.base.threads import prefetch_results
from crnsim.engine.config import RunConfig
from crnsim.engine.replications import Replication
from crnsim.sensing.segments import SEGMENT_REPORTS, Segment, compute_segment_rounds

_MAX_NETWORKS = 256
_MAX_QUERYING_NETWORKS = 16
_MAX_SAMPLED_REPORTS = 2**24
_MAX_STEP_REPORTS = 2**21
# A step that fits in the CPU cache is faster, unless it is so short that its set-up dominates.
_CACHE_SIZED_REPORTS = 2**18
_MIN_STEP_ROUNDS = 128


@dataclass(frozen=True)
class BatchSize:
    """The dimensions of a step. They affect speed and memory, and never a result.

    Attributes:
        row_count: the rows in a batch: one for each simulated band of each network.
        step_rounds: the maximum number of rounds in a step.
        estimate_period: the rounds between the centre's SNR estimates. No step spans a multiple of it.
    """

    row_count: int
    step_rounds: int
    estimate_period: int | None = None


class Step(NamedTuple):
    """The random samples for one step: each replication's segment, and the step's rounds within those segments."""

    segments: list[Segment]
    rows: slice


class SampledBatch(NamedTuple):
    """A batch of replications, and an iterator over its steps that must be exhausted before the next batch's."""

    replications: Sequence[Replication]
    steps: Iterator[Step]


def compute_batch_size(
    config: RunConfig,
    network_count: int,
    round_count: int,
    arm_count: int,
    *,
    max_networks: int | None = None,
    band_count: int = 1,
    is_sequential: bool = False,
) -> BatchSize:
    """Compute a batch size that fills one segment or, if rounds run one at a time, the memory budget.

    Args:
        config: the run's configuration.
        network_count: the total number of networks, which is divided into batches of similar size.
        round_count: the rounds of each network.
        arm_count: the number of arms.
        max_networks: an upper bound on the networks in a batch.
        band_count: the bands that are simulated for each network.
        is_sequential: whether rounds run one at a time even if no attack reacts to decisions.
    """
    reactive_attacks = [attack for attack in config.possible_attacks if attack.reacts]
    is_sequential = is_sequential or bool(reactive_attacks)
    round_count = min(round_count, compute_segment_rounds(config.user_count, config.band_count))
    max_reports = _MAX_SAMPLED_REPORTS if is_sequential else SEGMENT_REPORTS
    network_reports = round_count * config.user_count * band_count
    max_networks = min(max_networks or _MAX_NETWORKS, max(1, max_reports // network_reports))
    if any("defence" in attack.knowledge() and not attack.takes_stacks for attack in reactive_attacks):
        # Each network's query evaluates the defence on the whole batch, so the cost is quadratic in its size.
        max_networks = min(max_networks, max(1, _MAX_QUERYING_NETWORKS // band_count))
    batch_count = math.ceil(network_count / max_networks)
    row_count = math.ceil(network_count / batch_count) * band_count
    if is_sequential:
        return compute_sequential_batch_size(config, row_count, round_count, arm_count)
    return BatchSize(row_count, round_count, config.network.survey_period_rounds)


def compute_sequential_batch_size(config: RunConfig, row_count: int, round_count: int, arm_count: int) -> BatchSize:
    """Compute the step length for a batch of exactly `row_count` rows whose rounds run one at a time."""
    round_reports = row_count * arm_count * config.user_count
    preferred_rounds = max(_CACHE_SIZED_REPORTS // round_reports, _MIN_STEP_ROUNDS)
    step_rounds = min(round_count, preferred_rounds, _MAX_STEP_REPORTS // round_reports)
    return BatchSize(row_count, max(1, step_rounds), config.network.survey_period_rounds)


def iter_batches(replications: Iterable[Replication], size: BatchSize) -> Iterator[SampledBatch]:
    """Group at least one replication into batches of `size`. Large segments are prefetched on other threads."""
    remaining = iter(replications)
    first = next(remaining)
    jobs = (
        functools.partial(_sample_segment, batch, job)
        for batch in itertools.batched(itertools.chain([first], remaining), size.row_count, strict=False)
        for segment_jobs in zip(*(replication.radio.iter_segment_jobs() for replication in batch), strict=True)
        for job in segment_jobs
    )
    radio = first.radio
    segment_reports = min(radio.span.rounds, radio.segment_rounds) * radio.site.users
    results = prefetch_results(jobs) if segment_reports >= SEGMENT_REPORTS // 4 else (job() for job in jobs)
    for batch, batch_results in itertools.groupby(results, key=itemgetter(0)):
        yield SampledBatch(batch, _iter_steps(map(itemgetter(1), batch_results), len(batch), size))


def _sample_segment(batch: Sequence[Replication], job: Callable[[], Segment]) -> tuple[Sequence[Replication], Segment]:
    return batch, job()


def _iter_steps(all_segments: Iterator[Segment], row_count: int, size: BatchSize) -> Iterator[Step]:
    """Split each group of `row_count` simultaneous segments into steps."""
    while segments := list(itertools.islice(all_segments, row_count)):
        round_count = len(segments[0].busy)
        boundaries = {*range(0, round_count, size.step_rounds), round_count}
        if period := size.estimate_period:
            boundaries.update(range(-segments[0].start % period, round_count, period))
        for start, stop in itertools.pairwise(sorted(boundaries)):
            yield Step(segments, slice(start, stop))
