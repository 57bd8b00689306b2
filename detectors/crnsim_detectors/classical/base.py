"""Adapters that turn a scikit-learn classifier into a learner or a detector."""

import warnings
from abc import abstractmethod
from typing import Any

import numpy as np

from crnsim import ClassificationTask, Floats, Learned, Trainable, confusion_matrix, curve_points, verdicts
from crnsim_detectors.learning.supervised import Supervised


class SklearnLearner(Trainable):
    """A scikit-learn classifier on flattened examples. Define `estimator`.

    An estimator cannot be stored without pickle, so a saved model holds its training examples and is refitted, with
    the same seed, when first used.
    """

    @abstractmethod
    def estimator(self) -> Any:
        """Return a new, unfitted scikit-learn classifier."""

    def learn(self, task: ClassificationTask) -> Learned:
        task.progress(f"Training {self.arm}", 0, 1)
        inputs = task.training.inputs
        arrays = {
            "inputs": inputs.reshape(len(inputs), -1),
            "labels": task.training.labels,
            "sizes": np.array([task.classes, task.seed]),
        }
        trained = self.having(Learned(arrays))
        confusion = np.array(
            [
                confusion_matrix(examples.labels, verdicts(trained.predict(examples.inputs)), task.classes)
                for examples in (task.training, task.validation)
            ]
        )
        points = [curve_points(matrix) for matrix in confusion]
        task.progress(f"Training {self.arm}", 1, 1)
        curves = {name: np.array([[point[name] for point in points]]) for name in points[0]}
        return Learned(arrays, curves, confusion, trained.cache)

    def predict(self, inputs: Floats) -> Floats:
        class_count = int(self.learned["sizes"][0])
        flat_inputs = inputs.reshape(len(inputs), -1)
        seen_classes = np.unique(self.learned["labels"])
        logits = np.full((len(flat_inputs), class_count), -30.0)
        if len(seen_classes) == 1:
            logits[:, seen_classes] = 0
        elif hasattr(estimator := self._get_fitted_estimator(), "decision_function"):
            margins = estimator.decision_function(flat_inputs)
            logits[:, seen_classes] = (
                margins if margins.ndim == 2 else np.column_stack([np.zeros_like(margins), margins])
            )
        else:
            logits[:, seen_classes] = np.log(estimator.predict_proba(flat_inputs) + 1e-6)
        return logits[:, 1:] - logits[:, :1] if class_count == 2 else logits

    def _get_fitted_estimator(self) -> Any:
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        if "estimator" not in self.cache:
            estimator = self.estimator()
            seed_keys = [
                key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
            ]
            estimator.set_params(**dict.fromkeys(seed_keys, int(self.learned["sizes"][1]) % 2**32))
            # Use one thread, so that the fit does not depend on the number of cores.
            with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                self.cache["estimator"] = estimator.fit(self.learned["inputs"], self.learned["labels"])
        return self.cache["estimator"]


class SklearnDetector(SklearnLearner, Supervised):
    """A scikit-learn classifier as a detector. Define `estimator`."""

    any_length = False
