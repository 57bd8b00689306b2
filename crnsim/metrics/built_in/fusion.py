"""The metrics of the fusion centre's decisions."""

import numpy as np

from crnsim.metrics.arm_data import ArmData
from crnsim.metrics.blocks import BlockEstimate, combine_estimates, estimate_block_rate
from crnsim.metrics.built_in.base import BuiltInMetric, EventCounts, RateMetric, Section
from crnsim.metrics.intervals import (
    Estimate,
    average_rates,
    estimate_proportion,
)
from crnsim.metrics.log_blocks import BLOCK_COUNT


class GlobalPd(RateMetric, name="global_pd"):
    label = "Detection probability, Qd"
    direction = "higher"
    section = Section.FUSION
    explanation = "The fraction of busy rounds that the centre declares busy."
    short_label = "Detects"
    is_ranking_column = True
    epoch_counts = ("detections", "busy_rounds")

    @classmethod
    def get_counts(cls, arm: ArmData) -> EventCounts:
        return arm.busy_rounds - arm.misses, arm.busy_rounds

    @classmethod
    def estimate_by_block(cls, arm: ArmData) -> BlockEstimate:
        return GlobalMiss.estimate_by_block(arm).apply_scale(-1, 1)


class GlobalPfa(RateMetric, name="global_pfa"):
    label = "False-alarm probability, Qf"
    direction = "lower"
    section = Section.FUSION
    explanation = "The fraction of idle rounds that the centre declares busy."
    short_label = "False alarms"
    is_ranking_column = True
    epoch_counts = ("false_alarms", "idle_rounds")

    @classmethod
    def get_counts(cls, arm: ArmData) -> EventCounts:
        return arm.false_alarms, arm.rounds - arm.busy_rounds

    @classmethod
    def get_block_counts(cls, arm: ArmData) -> EventCounts:
        return arm.counts.declared_by_state[:, 0], arm.state_block_rounds[:, 0]


class GlobalError(RateMetric, name="global_error"):
    label = "Decision error"
    direction = "lower"
    section = Section.FUSION
    explanation = "The fraction of rounds that the centre decides wrongly."
    short_label = "Error"
    is_round_fraction = True

    @classmethod
    def get_counts(cls, arm: ArmData) -> EventCounts:
        return arm.misses + arm.false_alarms, arm.rounds

    @classmethod
    def get_block_counts(cls, arm: ArmData) -> EventCounts:
        misses, rounds = Interference.get_block_counts(arm)
        return misses + arm.counts.declared_by_time[:, 0], rounds


class Interference(RateMetric, name="interference"):
    label = "Interference (share of rounds)"
    direction = "lower"
    section = Section.COST
    explanation = "The fraction of all rounds in which a busy band is declared idle or transmitted in."
    is_round_fraction = True

    @classmethod
    def get_counts(cls, arm: ArmData) -> EventCounts:
        return arm.misses, arm.rounds

    @classmethod
    def get_block_counts(cls, arm: ArmData) -> EventCounts:
        return arm.time_block_rounds[:, 1] - arm.counts.declared_by_time[:, 1], arm.time_block_rounds.sum(axis=1)


class Throughput(BuiltInMetric, name="throughput"):
    label = "Normalised throughput"
    direction = "higher"
    section = Section.COST
    explanation = "The fraction of idle airtime that is used; for an access policy, packets delivered per round."

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        return arm.estimates["global_pfa"].to_complement().apply_scale(arm.airtime_fraction)

    @classmethod
    def estimate_by_block(cls, arm: ArmData) -> BlockEstimate:
        return arm.block_estimates["global_pfa"].apply_scale(-arm.airtime_fraction, arm.airtime_fraction)


class GlobalMiss(BuiltInMetric, name="global_miss"):
    label = "Miss probability, Qm"
    direction = "lower"
    section = Section.OPERATING_POINT
    explanation = "The fraction of busy rounds that the centre declares idle."

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        return arm.estimates["global_pd"].to_complement()

    @classmethod
    def estimate_by_block(cls, arm: ArmData) -> BlockEstimate:
        busy_rounds = arm.state_block_rounds[:, 1]
        misses = busy_rounds - arm.counts.declared_by_state[:, 1]
        return estimate_block_rate(arm.estimates[cls.type_name], misses, busy_rounds, arm.scenario.replications)


class TotalError(BuiltInMetric, name="total_error"):
    label = "Total error, Qf + Qm"
    direction = "lower"
    section = Section.OPERATING_POINT
    explanation = "The miss probability plus the false-alarm probability."
    short_label = "Miss + false alarm"

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        by_state = np.array([arm.busy_rounds, arm.rounds - arm.busy_rounds])
        trial_counts = by_state.max(axis=1) if arm.is_replay else by_state.sum(axis=1)
        mean_error = average_rates(arm.estimates["global_miss"], arm.estimates["global_pfa"], 2 * trial_counts.min())
        return mean_error.apply_scale(2)

    @classmethod
    def estimate_by_block(cls, arm: ArmData) -> BlockEstimate:
        miss = arm.block_estimates["global_miss"]
        pfa = arm.block_estimates["global_pfa"]
        assert miss.estimate.influence is not None and pfa.estimate.influence is not None
        influence = miss.estimate.influence + pfa.estimate.influence
        trial_count = 2 * arm.state_block_rounds.sum(axis=0).min() / arm.scenario.replications
        value = arm.estimates[cls.type_name].value
        mean_error = estimate_proportion(value / 2, influence / 2, BLOCK_COUNT, trial_count)
        return BlockEstimate(mean_error.apply_scale(2), miss.values + pfa.values)


class PdAtPfa(BuiltInMetric, name="pd_at_pfa"):
    label = "Qd at the operating Qf"
    direction = "higher"
    section = Section.OPERATING_POINT
    explanation = "The detection probability at the threshold whose false-alarm probability is operating_pfa."

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        return arm.system_roc.estimate_pd(arm.scenario.operating_pfa)

    @classmethod
    def estimate_by_block(cls, arm: ArmData) -> BlockEstimate:
        by_block = arm.block_system_roc.estimate_pd(arm.scenario.operating_pfa)
        trial_count = arm.state_block_rounds[:, 1].sum() / arm.scenario.replications
        return combine_estimates(arm.estimates[cls.type_name], by_block, trial_count)


class MinError(BuiltInMetric, name="least_error"):
    label = "Least error at any threshold"
    direction = "lower"
    section = Section.OPERATING_POINT
    explanation = "The decision error at the best threshold."

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        return arm.system_roc.estimate_min_error()

    @classmethod
    def estimate_by_block(cls, arm: ArmData) -> BlockEstimate:
        trial_count = arm.time_block_rounds.sum() / arm.scenario.replications
        return combine_estimates(arm.estimates[cls.type_name], arm.block_system_roc.estimate_min_error(), trial_count)
