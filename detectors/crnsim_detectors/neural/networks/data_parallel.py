"""Data-parallel training on two threads, with the same result as on one.

torch's intra-op threads sum in an order that depends on the thread count. Here a batch is always split into the same
two halves.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from crnsim import parallel_map

# With fewer input elements, two threads mostly contend for the GIL.
_MIN_ELEMENTS = 2**15 + 2**12


def apply_data_parallel(encode: Callable[[Tensor], Tensor], module: nn.Module, inputs: Tensor) -> Tensor:
    """Compute `encode(inputs)`, running the two halves of a large CPU training batch on separate threads.

    Args:
        encode: a deterministic function that treats the examples of a batch independently.
        module: the module that holds all the parameters that `encode` uses.
        inputs: (batch, ...).

    Returns:
        (batch, ...) the outputs of `encode`.
    """
    if inputs.is_cuda or not torch.is_grad_enabled() or inputs.requires_grad or inputs.numel() < _MIN_ELEMENTS:
        return encode(inputs)
    return _DataParallelFunction.apply(encode, inputs, *module.parameters())


class _DataParallelFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, encode: Callable[[Tensor], Tensor], inputs: Tensor, *weights: Tensor) -> Tensor:
        def encode_half(half: Tensor) -> Tensor:
            torch.set_num_threads(1)
            with torch.enable_grad():
                return encode(half)

        ctx.outputs = parallel_map(encode_half, inputs.chunk(2))
        ctx.weights = weights
        return torch.cat(ctx.outputs)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        output_gradients = gradient.chunk(2)

        def differentiate_half(index: int) -> tuple[Tensor, ...]:
            return torch.autograd.grad(ctx.outputs[index], ctx.weights, output_gradients[index])

        first_gradients, second_gradients = parallel_map(differentiate_half, range(2))
        return None, None, *map(torch.add, first_gradients, second_gradients, strict=True)
