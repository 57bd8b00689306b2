"""An anomaly detector that is trained to predict the reports of honest users."""

from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from crnsim import (
    Assessment,
    ClassificationTask,
    Detector,
    Examples,
    Floats,
    Learned,
    Reports,
    Search,
    TrainingData,
    Windows,
)
from crnsim_detectors.learning import features
from crnsim_detectors.neural.base import Dropout, Width
from crnsim_detectors.neural.gru import GruNetwork

_MAX_EXAMPLES = 60_000
_MAX_WINDOWS = 600


class RnnPredictor(GruNetwork, Detector, name="rnn_predictor"):
    """A GRU that predicts an honest user's next report, and flags users whose reports it predicts badly.

    Its inputs are the user's previous reports, the user's estimated Pd and the network's vote. The score is the larger
    of two z-scores: that of the log loss in excess of its expectation, and that of the count of busy reports.
    """

    stateless = needs_survey = True
    follows = "[17] in Ezhilarasi and Clement (2023)"

    hidden: Width = 9
    """The number of hidden units in the GRU, and in the dense layer."""
    dropout: Dropout = 0.3
    """The dropout probability after the GRU."""
    training_epochs: Annotated[int, Field(ge=1, le=100_000)] = 4
    """The passes over the training data."""
    history_rounds: Annotated[int, Field(ge=1, le=100), Search(1, 5)] = 3
    """The number of past rounds in the input of each prediction."""

    @property
    def learns_from_liars(self) -> bool:
        return False

    def fit(self, data: TrainingData) -> Learned:
        rng = np.random.default_rng(data.seed)
        training = self._sample_examples(data.training, rng)
        validation = self._sample_examples(data.validation, rng)
        learned = self.learn(ClassificationTask(training, validation, 2, data.seed, data.progress))
        # The curves and confusion matrices describe predicted reports, not classified users, so they are dropped.
        return Learned(learned.arrays)

    def _sample_examples(self, windows: Windows, rng: np.random.Generator) -> Examples:
        """Sample the received reports of honest users as labels, with the history before each as its input."""
        window_count = len(windows.honest)
        window_indices = np.linspace(0, window_count - 1, min(window_count, _MAX_WINDOWS)).astype(int)
        reports = windows.reports[window_indices]
        is_usable = reports.heard & windows.honest[window_indices, None]
        indices = rng.permutation(np.flatnonzero(is_usable))[:_MAX_EXAMPLES]
        return Examples(self._build_inputs(reports)[indices], reports.bits.ravel()[indices].astype(int))

    def _build_inputs(self, reports: Reports) -> Floats:
        """Build the (windows * rounds * users, history_rounds, 3) inputs: previous report, network vote and Pd."""
        previous_signs = np.pad(reports.signs[:, :-1], [(0, 0), (1, 0), (0, 0)])
        p_busy = features.estimate_busy_probability(reports)[..., None]
        pd = features.get_window_pd(reports)[:, None]
        columns = np.stack(np.broadcast_arrays(previous_signs, 2 * p_busy - 1, 4 * pd - 3), axis=3, dtype=np.float32)
        padded_columns = np.pad(columns, [(0, 0), (self.history_rounds - 1, 0), (0, 0), (0, 0)])
        histories = sliding_window_view(padded_columns, self.history_rounds, axis=1)
        return histories.swapaxes(3, 4).reshape(-1, self.history_rounds, 3).copy()

    def assess(self, windows: Reports) -> Assessment:
        logits = self.predict(self._build_inputs(windows)).reshape(windows.bits.shape)
        logits = np.clip(logits, -6, 6).astype(float)
        p_busy = 1 / (1 + np.exp(-logits))
        residuals = (windows.bits - p_busy) * windows.heard
        variances = p_busy * (1 - p_busy) * windows.heard
        log_loss_z = -(residuals * logits).sum(axis=1) / np.sqrt((variances * logits**2).sum(axis=1) + 1)
        busy_count_z = np.abs(residuals.sum(axis=1)) / np.sqrt(variances.sum(axis=1) + 1)
        return Assessment(np.maximum(log_loss_z, busy_count_z))
