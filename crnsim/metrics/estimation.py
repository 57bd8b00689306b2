"""The estimates of every declared metric for every arm of a finished run."""

from typing import NamedTuple

import numpy as np

from crnsim.base.arrays import Floats
from crnsim.base.metric import built_in_metrics
from crnsim.metrics.arm_data import ArmData
from crnsim.metrics.blocks import BlockEstimate, estimate_block_mean, estimate_block_rate, sum_epochs_by_block
from crnsim.metrics.built_in.base import BuiltInMetric, RateMetric
from crnsim.metrics.counts import RunCounts
from crnsim.metrics.intervals import Estimate, estimate_mean, estimate_rate, is_rate
from crnsim.scenario.schema import ScenarioConfig


class RunEstimates(NamedTuple):
    """A run's estimates by (arm, metric), in the order of the summary's rows.

    Attributes:
        by_replication: every metric, with replications as the units.
        by_block: for a replayed log, the metrics that can be counted with its blocks as the units.
    """

    by_replication: dict[tuple[str, str], Estimate]
    by_block: dict[tuple[str, str], BlockEstimate]


def estimate_metrics(scenario: ScenarioConfig, counts: RunCounts) -> RunEstimates:
    """Estimate every metric from a run's `counts`. `scenario` holds the trained methods."""
    arms = [ArmData("none", "sensing", scenario, counts)]
    arms += [ArmData(name, "fusion", scenario, counts) for name in counts.arms]
    arms += [ArmData(name, "classifier", scenario, counts) for name in counts.class_probabilities]
    arms += [ArmData(name, "access", scenario, counts) for name in counts.access.names]
    metrics_by_arm = {arm: _list_applicable_metrics(arm) for arm in arms}
    _estimate_all_rates(metrics_by_arm, same_trials=scenario.measurements is not None)
    # One replication of an attack gives no estimate of the variance of the attack's draws.
    uses_blocks = bool(scenario.measurements) and not (scenario.replications == 1 and scenario.list_possible_attacks())

    estimates = RunEstimates({}, {})
    for arm, metrics in metrics_by_arm.items():
        for metric in metrics:
            if metric.type_name not in arm.estimates:
                arm.estimates[metric.type_name] = metric.compute_estimate(arm)
            estimates.by_replication[arm.name, metric.type_name] = arm.estimates[metric.type_name]
        if uses_blocks:
            for metric in metrics:
                if block_estimate := metric.estimate_by_block(arm):
                    arm.block_estimates[metric.type_name] = block_estimate
                    estimates.by_block[arm.name, metric.type_name] = block_estimate
        if arm.scope == "fusion":
            for name, (events, trials) in counts.epoch_metrics.get_counts(arm.name).items():
                estimate = _estimate_counted_metric(events, trials, same_trials=arm.is_replay)
                estimates.by_replication[arm.name, name] = estimate
                if uses_blocks:
                    estimates.by_block[arm.name, name] = _estimate_counted_metric_by_block(estimate, events, trials)
    return estimates


def _list_applicable_metrics(arm: ArmData) -> list[type[BuiltInMetric]]:
    in_scope = (metric for metric in built_in_metrics if metric.scope == arm.scope and not metric.has_count_method())
    return [metric for metric in in_scope if metric.is_applicable(arm)]


def _estimate_all_rates(metrics_by_arm: dict[ArmData, list[type[BuiltInMetric]]], *, same_trials: bool) -> None:
    """Estimate every RateMetric of every arm together, and store each in its arm's `estimates`."""
    counts = {
        (arm, metric.type_name): metric.get_counts(arm)
        for arm, metrics in metrics_by_arm.items()
        for metric in metrics
        if issubclass(metric, RateMetric)
    }
    # A column with no trials changes the memory order, and so the rounding, of the sums of the other columns.
    for has_trials in (True, False):
        if keys := [key for key, (_, trials) in counts.items() if trials.any() == has_trials]:
            events, trials = np.array([counts[key] for key in keys]).transpose(1, 2, 0)
            estimates = estimate_rate(events, trials, same_trials=same_trials)
            for index, (arm, name) in enumerate(keys):
                arm.estimates[name] = estimates.select_column(index)


def _estimate_counted_metric(events: Floats, trials: Floats, *, same_trials: bool) -> Estimate:
    """Estimate a metric over the whole run from its (replications, epochs) counts."""
    if is_rate(events, trials):
        return estimate_rate(events.sum(axis=1), trials.sum(axis=1), same_trials=same_trials)
    return estimate_mean(events.sum(axis=1), trials.sum(axis=1))


def _estimate_counted_metric_by_block(by_replication: Estimate, events: Floats, trials: Floats) -> BlockEstimate:
    block_counts = (sum_epochs_by_block(events), sum_epochs_by_block(trials))
    if is_rate(events, trials):
        return estimate_block_rate(by_replication, *block_counts, len(events))
    return estimate_block_mean(by_replication, *block_counts)


def estimate_per_epoch(events: Floats, trials: Floats, *, same_trials: bool) -> Floats:
    """Estimate a metric in each epoch.

    Args:
        events, trials: (arms, replications, epochs) counts; either may omit the first axis.
        same_trials: every replication replays the same rounds.

    Returns:
        (3, arms, epochs) the value, and the lower and upper ends of its interval.
    """
    events, trials = (counts.swapaxes(0, 1) for counts in np.broadcast_arrays(events, trials))
    estimates = np.array(estimate_rate(np.minimum(events, trials), trials, same_trials=same_trials)[:3])
    for arm_index in range(events.shape[1]):
        if not is_rate(events[:, arm_index], trials[:, arm_index]):
            estimates[:, arm_index] = estimate_mean(events[:, arm_index], trials[:, arm_index])[:3]
            if same_trials:
                # Replays of one epoch are a single sample, whose spread is unknown.
                estimates[1:, arm_index] = np.nan
    return estimates
