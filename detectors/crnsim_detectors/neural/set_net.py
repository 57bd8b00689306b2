"""A permutation-equivariant neural detector, original to crnsim."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from crnsim import Floats, Learned, Reports, Search, TrainingData, Windows, estimate_latent
from crnsim_detectors.learning import features
from crnsim_detectors.neural.base import LearningRate, Sizes, TorchDetector, Width

if TYPE_CHECKING:
    from torch import nn


class SetNet(TorchDetector, name="set_net"):
    """A learned analogue of expectation maximisation, for any number of users and even a malicious majority.

    It alternately embeds each user from its reports in soft groups of rounds, and each round from the reports of soft
    groups of users. The first grouping of the rounds is the Dawid-Skene posterior.
    """

    stateless = needs_survey = True
    follows = "crnsim's own"

    hidden: Width = 32
    """The size of the embedding of a user, and of a round."""
    passes: Annotated[int, Field(ge=1, le=16), Search(1, 4)] = 2
    """The number of times that the users' embeddings are computed."""
    batch_size: Annotated[int, Field(ge=1), Search(8, 128, powers_of_two=True)] = 32
    """The number of windows per optimiser step."""
    learning_rate: LearningRate = 0.003
    """The peak learning rate of Adam's schedule."""

    @property
    def reads_all_users(self) -> bool:
        return not self.names_attacks

    def get_unused_fields(self) -> dict[str, str]:
        unused_fields = {"passes": "the task attack_type embeds no users"} if self.names_attacks else {}
        return super().get_unused_fields() | unused_fields

    def fit(self, data: TrainingData) -> Learned:
        if self.names_attacks:
            return super().fit(data)
        return super().fit(dataclasses.replace(data, training=_augment_with_fewer_users(data.training, data.seed)))

    def compute_user_features(self, reports: Reports) -> Floats:
        """Compute (windows, rounds, 1 + channels * users) inputs: P(busy), each user's vote, and any energy levels."""
        signs = reports.signs
        channels = [signs] if reports.energies is None else [signs, features.compute_report_levels(reports)]
        p_busy = estimate_latent(signs, iterations=10).busy[..., None]
        return np.concatenate([p_busy, *channels], axis=2, dtype=np.float32)

    def network(self, sizes: Sizes) -> nn.Module:
        from crnsim_detectors.neural.networks.sets import SetClassifier, SetNetwork

        if not sizes.users:
            is_positional = not self.names_attacks
            return SetClassifier(sizes.steps, sizes.features, self.hidden, sizes.outputs, is_positional=is_positional)
        return SetNetwork((sizes.features - 1) // sizes.users, self.hidden, self.passes)


def _augment_with_fewer_users(windows: Windows, seed: int) -> Windows:
    """Append a copy of every third window with a random half of its users masked, to train for small networks too."""
    rng = np.random.default_rng(seed)
    window_count, user_count = windows.honest.shape
    indices = np.concatenate([np.arange(window_count), np.arange(0, window_count, 3)])
    is_kept = rng.random((len(indices), user_count)) < 0.5
    is_kept[:window_count] = True
    reports = windows.reports[indices]
    for mask in (reports.bits, reports.heard):
        mask &= is_kept[:, None]
    attacking = windows.attacking[indices] & is_kept
    honest = windows.honest[indices] & is_kept
    return Windows(
        reports, attacking, honest, windows.attack_type[indices], windows.network[indices], windows.busy[indices]
    )
