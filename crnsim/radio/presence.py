"""The statistical description of an interferer: a primary-user emulator or a jammer."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Presence:
    """The activity statistics and the effects of an interferer (a primary-user emulator or a jammer).

    Attributes:
        if_idle, if_busy: the probability that it transmits in a round in which the licensed user is idle, or busy.
        only_after_idle: whether it transmits only in the round after the fusion centre has declared the band idle.
        in_band: whether it adds power in the sensed band.
        gaussian: whether that power is Gaussian noise.
        copies_feature: whether a non-Gaussian signal has the feature by which sensors identify the licensed user's.
        report_loss: the probability that it destroys a report.
    """

    if_idle: float = 0.5
    if_busy: float = 0.5
    only_after_idle: bool = False
    in_band: bool = True
    gaussian: bool = False
    report_loss: float = 0.0
    copies_feature: bool = True
