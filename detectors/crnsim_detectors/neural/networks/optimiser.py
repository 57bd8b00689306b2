"""Adam with gradient clipping, and its learning-rate schedule."""

import math

import torch
from torch import nn
from torch.optim.adam import adam

_WARM_UP_FRACTION = 0.05
_MAX_GRADIENT_NORM = 1.0


def compute_learning_rate_scale(step: int, step_count: int) -> float:
    """Compute the learning rate over its peak: min(1, t / 0.05) cos^2(pi t / 2), at t = step / (step_count + 1)."""
    progress = step / (step_count + 1)
    return min(1, progress / _WARM_UP_FRACTION) * math.cos(math.pi / 2 * progress) ** 2


class FunctionalAdam:
    """Holds the buffers of torch's functional Adam, with the default hyperparameters of `torch.optim.Adam`.

    Constructing any `torch.optim.Optimizer` imports `torch._dynamo`. That was measured at 4 s of CPU time, where a
    short `crnsim run` that trains a CNN takes 7 s.
    """

    def __init__(self, module: nn.Module) -> None:
        self._parameters = list(module.parameters())
        self._first_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._second_moments = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._step_counts = [torch.zeros((), device=parameter.device) for parameter in self._parameters]

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float) -> None:
        """Clip the gradients to a total norm of 1, take one Adam step, and clear them."""
        gradients = {
            index: parameter.grad for index, parameter in enumerate(self._parameters) if parameter.grad is not None
        }
        gradient_norm = torch.cat([gradient.reshape(-1) for gradient in gradients.values()]).norm()
        adam(
            params=[self._parameters[index] for index in gradients],
            grads=list(gradients.values()),
            exp_avgs=[self._first_moments[index] for index in gradients],
            exp_avg_sqs=[self._second_moments[index] for index in gradients],
            max_exp_avg_sqs=[],
            state_steps=[self._step_counts[index] for index in gradients],
            fused=True,
            grad_scale=(gradient_norm / _MAX_GRADIENT_NORM).clamp(min=1).float(),
            lr=learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )
        for parameter in self._parameters:
            parameter.grad = None
