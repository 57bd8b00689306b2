"""Base classes of the neural detectors. torch is imported only when a model is trained or used."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from crnsim import ClassificationTask, Floats, Learned, Search, Trainable
from crnsim_detectors.learning.supervised import Supervised
from crnsim_detectors.neural.spec import Sizes

if TYPE_CHECKING:
    from torch import Tensor, nn

Width = Annotated[int, Field(ge=1, le=4_096), Search(8, 128, log=True)]
Dropout = Annotated[float, Field(ge=0, lt=1), Search(0, 0.5)]
BatchSize = Annotated[int, Field(ge=1), Search(32, 256, powers_of_two=True)]
LearningRate = Annotated[float, Field(gt=0, le=10), Search(1e-4, 1e-1, log=True)]


_MIN_STEPS = 400
_MIN_BATCH_SIZE = 32


class TorchLearner(Trainable):
    """A torch module, trained by Adam with a cosine schedule. Define `network`.

    The weights kept are those of the training epoch with the lowest validation loss.
    """

    slow_imports = ("torch", "numba")

    training_epochs: Annotated[int, Field(ge=1, le=100_000)] = 15
    """The passes over the training data. By default a small table gets more, to reach 400 optimiser steps."""
    batch_size: BatchSize = 256
    """The number of examples per optimiser step."""
    learning_rate: LearningRate = 0.01
    """The peak learning rate of Adam's schedule."""
    loss: Literal["cross_entropy", "squared_error", "l2_svm"] = "cross_entropy"
    """The training loss. `squared_error` is computed on the predicted probabilities."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The torch device. `auto` selects a GPU for a network of 100,000 weights or more, and the CPU otherwise."""

    @abstractmethod
    def network(self, sizes: Sizes) -> nn.Module:
        """Build a new, untrained module.

        Args:
            sizes: the input and output dimensions.

        Returns:
            A module from (batch, sizes.steps, sizes.features) to (batch, sizes.outputs) logits or margins.
        """

    def compute_penalty(self, module: nn.Module, example_count: int) -> Tensor | float:
        """Compute the regularisation term that is added to the mean loss of each batch.

        Args:
            module: the network that is being trained.
            example_count: the number of labels in the whole training set.

        Returns:
            A scalar, by default 0.
        """
        return 0.0

    def suited_to(self, examples: int) -> Self:
        """Return a copy with smaller batches, and then more epochs, if `examples` rows would give under 400 steps.

        A `batch_size` or `training_epochs` that the user set is not changed.
        """
        batch_size = self.batch_size
        updates = {}
        if "batch_size" not in self.model_fields_set:
            batch_size = min(batch_size, max(_MIN_BATCH_SIZE, examples * self.training_epochs // _MIN_STEPS))
            updates["batch_size"] = batch_size
        if "training_epochs" not in self.model_fields_set:
            steps_per_epoch = math.ceil(examples / batch_size)
            updates["training_epochs"] = max(self.training_epochs, _MIN_STEPS // steps_per_epoch)
        return self.model_copy(update=updates)

    def learn(self, task: ClassificationTask) -> Learned:
        from crnsim_detectors.neural.networks.trainer import train_model

        return train_model(self, task)

    def predict(self, inputs: Floats) -> Floats:
        from crnsim_detectors.neural.networks.runtime import load_module, run_inference

        if "module" not in self.cache:
            self.cache["module"] = load_module(self)
        return run_inference(self.cache["module"], inputs)


class TorchDetector(TorchLearner, Supervised):
    """A torch module as a detector. Define `network`."""
