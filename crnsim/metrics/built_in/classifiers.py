"""The metrics of confusion matrices: a learned detector's on users, and a classifier's on attack types."""

from crnsim.base.attack_types import ATTACK_TYPES
from crnsim.metrics.arm_data import ArmData
from crnsim.metrics.built_in.base import BuiltInMetric, EventCounts, RateMetric, Section
from crnsim.metrics.classification import count_class_rates
from crnsim.metrics.intervals import (
    Estimate,
)
from crnsim.metrics.roc import Roc


class _UserClassRate(RateMetric):
    direction = "higher"
    section = Section.USER_CLASSES

    @classmethod
    def is_applicable(cls, arm: ArmData) -> bool:
        outcome = arm.method.outcome if arm.method else None
        return bool(arm.counts.user_scores and outcome and outcome.confusion is not None)

    @classmethod
    def get_counts(cls, arm: ArmData) -> EventCounts:
        return count_class_rates(arm.user_confusion)[cls.type_name.removeprefix("test_")]


class UserAccuracy(_UserClassRate, name="test_accuracy"):
    explanation = "The fraction of users' epochs that a learned detector classifies correctly, before calibration."


class UserPrecision(_UserClassRate, name="test_precision"):
    explanation = "The fraction of its positives that are attackers."


class UserRecall(_UserClassRate, name="test_recall"):
    explanation = "The fraction of attackers that it classifies as such."


class UserF1(_UserClassRate, name="test_f1"):
    explanation = "The harmonic mean of precision and recall."


class UserSpecificity(_UserClassRate, name="test_specificity"):
    explanation = "The fraction of honest users that it classifies as such."


class AttackTypeAccuracy(RateMetric, name="attack_type_accuracy"):
    direction = "higher"
    section = Section.ATTACK_TYPES
    explanation = "The fraction of epochs whose type of attack is classified correctly."
    scope = "classifier"

    @classmethod
    def get_counts(cls, arm: ArmData) -> EventCounts:
        return count_class_rates(arm.type_confusion)["accuracy"]


def _declare_class_metrics(class_name: str, class_index: int) -> None:
    """Declare the precision, recall, F1 score and AUC of one attack type against the rest."""

    class ClassRate(RateMetric):
        scope = "classifier"
        direction = "higher"
        section = f"Class {class_name}"

        @classmethod
        def get_counts(cls, arm: ArmData) -> EventCounts:
            return count_class_rates(arm.type_confusion, class_index)[cls.type_name.removeprefix(f"{class_name}_")]

    class ClassPrecision(ClassRate, name=f"{class_name}_precision"):
        explanation = "The fraction of the epochs assigned to this class that belong to it."

    class ClassRecall(ClassRate, name=f"{class_name}_recall"):
        explanation = "The fraction of this class's epochs that are assigned to it."

    class ClassF1(ClassRate, name=f"{class_name}_f1"):
        explanation = "The harmonic mean of precision and recall."

    class ClassAuc(BuiltInMetric, name=f"{class_name}_auc"):
        scope = "classifier"
        direction = "higher"
        section = ClassRate.section
        explanation = "The area under the ROC curve of this class against the rest."

        @classmethod
        def compute_estimate(cls, arm: ArmData) -> Estimate:
            is_member = arm.run.attack_type == class_index
            scores = arm.type_probabilities[..., class_index]
            return Roc(scores, is_member, ~is_member, same_trials=arm.is_replay).estimate_area()


for _index, _name in enumerate(ATTACK_TYPES):
    _declare_class_metrics(_name, _index)
