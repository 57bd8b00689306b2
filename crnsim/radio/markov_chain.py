"""Simulation and estimation of two-state (idle or busy) Markov chains."""

from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim.base.arrays import Bools, Floats
from crnsim.base.errors import InputError, KeyPath
from crnsim.base.messages import format_value

MeanRounds = Annotated[float, Field(ge=1, le=1e12)]


def simulate_markov_states(
    initial_states: Bools, uniforms: Floats, p_idle_to_busy: float, p_busy_to_idle: float
) -> Bools:
    """Simulate independent two-state Markov chains, with no Python loop over the rounds.

    An idle chain becomes busy where its uniform is below `p_idle_to_busy`. A busy one becomes idle where its uniform
    is at least 1 - `p_busy_to_idle`. So each round sets the state, keeps it, or (if both conditions hold) inverts it.

    Args:
        initial_states: (chains,) the states before the first round, True for busy.
        uniforms: (rounds, chains) samples from U[0, 1).

    Returns:
        (rounds, chains) states.
    """
    next_if_idle = uniforms < p_idle_to_busy
    next_if_busy = uniforms < 1 - p_busy_to_idle
    can_invert = p_idle_to_busy + p_busy_to_idle > 1
    inverted = np.logical_xor.accumulate(next_if_idle & ~next_if_busy) if can_invert else np.False_
    # A round that sets the state is coded as twice its number plus that state, and any other as 0. A running maximum
    # then carries the latest state forward.
    codes = np.arange(2, 2 * len(uniforms) + 1, 2, dtype=np.int32)[:, None] + (next_if_busy ^ inverted)
    codes *= next_if_idle == next_if_busy
    codes[0] = np.maximum(codes[0], initial_states)
    return (np.maximum.accumulate(codes) & 1).astype(bool) ^ inverted


def estimate_switching_probabilities(states: Bools) -> tuple[float, float]:
    """Estimate the probabilities (idle to busy, busy to idle) from (rounds, ...) states, with Jeffreys' prior."""
    previous = states[:-1]
    current = states[1:]
    p_idle_to_busy = (np.sum(current & ~previous) + 0.5) / (np.sum(~previous) + 1)
    p_busy_to_idle = (np.sum(previous & ~current) + 0.5) / (np.sum(previous) + 1)
    return float(p_idle_to_busy), float(p_busy_to_idle)


def compute_min_busy_rounds(duty_cycle: float) -> float:
    """Compute the shortest mean busy period, in rounds, for which the mean idle period is at least one round."""
    return duty_cycle / (1 - duty_cycle) if duty_cycle < 1 else 1.0


def check_spell_length(duty_cycle: float, mean_rounds: float, length_key: str, path: KeyPath) -> None:
    """Raise InputError at `path` if no chain has this `duty_cycle` and busy periods of `mean_rounds` on average.

    Args:
        length_key: the key that sets `mean_rounds`, for the message.
    """
    min_rounds = compute_min_busy_rounds(duty_cycle)
    if min_rounds > mean_rounds + 1e-9:
        raise InputError(
            f"is {format_value(duty_cycle)}, so idle spells would be under one round. Raise {length_key} "
            f"from {format_value(mean_rounds)} to at least {np.ceil(min_rounds - 1e-9):g}.",
            path,
        )
