"""The trainer's Adam against torch's optimiser class."""

import copy

import torch

from crnsim_detectors.neural.networks.optimiser import FunctionalAdam


def test_functional_adam_matches_torch_adam_with_gradient_clipping():
    torch.manual_seed(0)
    module = torch.nn.Linear(3, 2)
    module.unused = torch.nn.Parameter(torch.ones(2))
    reference_module = copy.deepcopy(module)
    optimiser = FunctionalAdam(module)
    reference_optimiser = torch.optim.Adam(reference_module.parameters(), lr=0.05)
    for loss_scale in (0.01, 100, 0.1, 10):  # The gradient norm is alternately below and above the clipping limit.
        inputs = torch.randn(8, 3)
        (loss_scale * module(inputs).square().mean()).backward()
        optimiser.apply_gradients(0.05)
        reference_optimiser.zero_grad()
        (loss_scale * reference_module(inputs).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(reference_module.parameters(), 1.0)
        reference_optimiser.step()
    torch.testing.assert_close(module.state_dict(), reference_module.state_dict())
