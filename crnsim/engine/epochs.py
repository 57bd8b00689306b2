"""Per-epoch sums, and the per-epoch ground-truth labels of users and attacks."""

import numpy as np

from crnsim.base.arrays import Array, Bools, Ints, count
from crnsim.base.attack_types import ATTACK_TYPES
from crnsim.engine.records import Batch, StepObserver, StepRecord


def add_by_epoch(totals: Array, values: Array, start: int, epoch_rounds: int) -> None:
    """Add per-round values to the totals of their epochs, in place.

    Args:
        totals: (networks, epochs, ...).
        values: (networks, rounds, ...).
        start: the index of the first round of `values`.
        epoch_rounds: the rounds in one epoch.
    """
    offsets = np.arange(-(start % epoch_rounds), values.shape[1], epoch_rounds)
    offsets[0] = 0
    first_epoch = start // epoch_rounds
    totals[:, first_epoch : first_epoch + len(offsets)] += np.add.reduceat(values, offsets, axis=1, dtype=totals.dtype)


class EpochLabeler(StepObserver):
    """An observer that labels the attackers and the attack type in each epoch of the current batch.

    Its arrays have one row for each row of `StepRecord.transmissions`.

    Attributes:
        has_reports: (rows, epochs, users) whether any of the user's reports arrived in the epoch.
    """

    def __init__(self, epoch_count: int) -> None:
        self._epoch_count = epoch_count

    def begin_batch(self, batch: Batch) -> None:
        network_params = batch.replications[0].public
        self._epoch_rounds = network_params.epoch_rounds
        self._groups = batch.attack_groups
        self.has_reports = np.zeros((batch.row_count, self._epoch_count, network_params.users), bool)
        # For each attack: the rounds in which it was active, and those in which it falsified a report or radiated.
        self._round_counts = [np.zeros((len(group.networks), self._epoch_count, 2), np.int32) for group in self._groups]

    def observe_step(self, record: StepRecord) -> None:
        transmissions = record.transmissions
        if transmissions.heard is None:
            last_epoch = (record.start + record.round_count - 1) // self._epoch_rounds
            self.has_reports[:, record.start // self._epoch_rounds : last_epoch + 1] = True
        else:
            add_by_epoch(self.has_reports, transmissions.heard, record.start, self._epoch_rounds)
        if not self._groups:
            return
        falsified = transmissions.get_falsified_mask(slice(None))
        for round_counts, (_, actions) in zip(self._round_counts, record.attacks, strict=True):
            is_effective = actions.acting
            if actions.users.size:
                has_falsified = count(actions.get_attacker_values(falsified, slice(0, record.round_count))) > 0
                is_effective = actions.acting & (has_falsified | actions.transmitting)
            flags = np.stack([actions.acting, is_effective], axis=2)
            add_by_epoch(round_counts, flags, record.start, self._epoch_rounds)

    def get_labels(self, *, for_training: bool = False) -> tuple[Bools, Ints]:
        """Return the labels of the batch. An attack counts as dormant until it first falsifies a report or radiates.

        Args:
            for_training: also treat an attack as dormant in every later epoch in which it does neither, because such
                an epoch holds no evidence to learn from.

        Returns:
            (rows, epochs, users) whether each user's attack was active, and (rows, epochs) the index in ATTACK_TYPES
            of the type that was active in the most rounds.
        """
        attacking = np.zeros(self.has_reports.shape, bool)
        rounds_by_type = np.zeros((len(ATTACK_TYPES), *self.has_reports.shape[:2]), int)
        for round_counts, group in zip(self._round_counts, self._groups, strict=True):
            active_rounds = round_counts[..., 0]
            is_labelled = round_counts[..., 1] > 0
            if not for_training:
                has_started = np.logical_or.accumulate(is_labelled, axis=1)
                never_starts = ~is_labelled.any(axis=1, keepdims=True)
                is_labelled = (active_rounds > 0) & (has_started | never_starts)
            attackers = (group.networks[:, None], slice(None), group.users)
            is_attacking = is_labelled[:, None]
            if group.attack.withholds_reports:
                is_attacking = is_attacking & self.has_reports[attackers]
            attacking[attackers] |= is_attacking
            type_index = ATTACK_TYPES.index(group.attack.attack_type)
            rounds_by_type[type_index, group.networks] += np.where(is_labelled, active_rounds, 0)
        return attacking, rounds_by_type.argmax(axis=0).astype(np.int8)
