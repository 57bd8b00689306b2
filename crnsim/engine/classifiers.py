"""The observer that runs the attack classifiers."""

from collections.abc import Iterable

import numpy as np

from crnsim.base.attack_types import ATTACK_TYPES
from crnsim.defences.batched_detector import BatchedDetector
from crnsim.defences.epochs import EpochBuffer
from crnsim.engine.config import RunConfig
from crnsim.engine.records import Batch, StepObserver, StepRecord


class ClassifierObserver(StepObserver):
    """An observer that classifies the attack in each complete epoch, from the undefended centre's reports.

    Attributes:
        probabilities: by classifier name, (replications, epochs, attack types). NaN in an incomplete last epoch.
    """

    def __init__(self, config: RunConfig, names: Iterable[str]) -> None:
        shape = (config.replication_count, config.epoch_count, len(ATTACK_TYPES))
        self.probabilities = {name: np.full(shape, np.nan, np.float32) for name in names}
        self._epoch_rounds = config.epoch_rounds

    def begin_batch(self, batch: Batch) -> None:
        network_count = len(batch.replications)
        self._adapters = {name: BatchedDetector(batch.classifiers[name], network_count) for name in self.probabilities}
        self._buffer = EpochBuffer(self._epoch_rounds)

    def observe_step(self, record: StepRecord) -> None:
        if not self._adapters:
            return
        epochs = self._buffer.push_reports(record.build_undefended_reports())
        if epochs is None:
            return
        network_count, epoch_count = epochs.bits.shape[:2]
        first_epoch = record.start // self._epoch_rounds
        index = (record.batch.replication_slice, slice(first_epoch, first_epoch + epoch_count))
        for name, adapter in self._adapters.items():
            parts = [
                classifier.classify_validated(windows) for classifier, windows in adapter.pair_with_instances(epochs)
            ]
            self.probabilities[name][index] = np.concatenate(parts).reshape(network_count, epoch_count, -1)
