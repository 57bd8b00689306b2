"""The metrics of what a decision costs in reports, messages and delay."""

import numpy as np

from crnsim.base.arrays import Bools, Floats, ratio
from crnsim.metrics.arm_data import ArmData
from crnsim.metrics.built_in.base import BuiltInMetric, Section
from crnsim.metrics.built_in.calibration import add_threshold_error
from crnsim.metrics.intervals import (
    Estimate,
    estimate_mean,
)


class ReportsPerRound(BuiltInMetric, name="reports_per_round"):
    direction = "lower"
    section = Section.COST
    explanation = "The mean number of reports that the centre reads."

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        estimate = _estimate_per_round(arm, arm.counts.reports_used)

        def scale_to_trusted_users(accused: Bools) -> Floats:
            # The centre reads the reports of the users that it does not accuse.
            is_scored = ~np.isnan(arm.user_scores.scores)
            trusted_ratio = ratio((is_scored & ~accused).sum(), (is_scored & ~arm.user_scores.accused).sum(), empty=1.0)
            return estimate.value * trusted_ratio

        return add_threshold_error(arm, estimate, scale_to_trusted_users)


class MessagesPerRound(BuiltInMetric, name="messages_per_round"):
    direction = "lower"
    section = Section.COST
    explanation = "The mean number of values that the users exchange under consensus."

    @classmethod
    def is_applicable(cls, arm: ArmData) -> bool:
        return arm.counts.messages is not None

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        assert arm.counts.messages is not None
        return _estimate_per_round(arm, arm.counts.messages)


class DecisionDelay(BuiltInMetric, name="delay_rounds"):
    direction = "lower"
    section = Section.COST
    explanation = "The number of rounds by which a decision is late."

    @classmethod
    def is_applicable(cls, arm: ArmData) -> bool:
        return bool(arm.counts.defence.delay_rounds)

    @classmethod
    def compute_estimate(cls, arm: ArmData) -> Estimate:
        return Estimate.from_constant(arm.counts.defence.delay_rounds)


def _estimate_per_round(arm: ArmData, totals: Floats) -> Estimate:
    return estimate_mean(totals, np.full(len(totals), arm.scenario.total_rounds))
