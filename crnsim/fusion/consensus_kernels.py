"""Compiled consensus kernels. Rounds are independent, so they form the innermost, vectorised axis."""

import numpy as np

from crnsim.base.arrays import Array, Bools, Floats, Ints
from crnsim.base.kernels import kernel, subroutine

Adjacency = tuple[Ints, Ints, Ints]
"""A graph in CSR form (starts, neighbours, links). User i's entries are the slots from starts[i] to starts[i + 1]."""


@kernel
def run_consensus(
    values: Floats,
    active: Bools,
    is_fixed: Bools,
    link_is_up: Bools,
    steps: int,
    discard: int,
    messages: Ints,
    adjacency: Adjacency,
) -> None:
    """Run consensus on each round's `values` in place, and add the delivered message counts to (rounds,) `messages`.

    Args:
        values: (rounds, users) the initial values.
        active: (rounds, users) false for a user that neither sends nor receives.
        is_fixed: (rounds, users) true for a user that never updates its value.
        link_is_up: (steps, links, rounds), or empty if no link ever fails.
        discard: W-MSR's F, or -1 for averaging with Metropolis weights.
    """
    rounds, users = values.shape
    starts, neighbours, links = adjacency
    current = np.empty((users, rounds))
    updated = np.empty((users, rounds))
    participation = np.empty((users, rounds))
    update_mask = np.empty((users, rounds))
    for row in range(rounds):
        for user in range(users):
            current[user, row] = values[row, user] if active[row, user] else 0.0
            participation[user, row] = active[row, user]
            update_mask[user, row] = not is_fixed[row, user]
    weights = _compute_link_weights(participation, starts, neighbours, discard < 0)
    lossless = link_is_up.size == 0
    step_weights = weights if lossless else np.empty_like(weights)
    scratch = np.empty((3, rounds))
    extremes = np.empty((max(discard, 0), 2, rounds))
    for step in range(steps):
        if not lossless:
            for slot in range(len(neighbours)):
                for row in range(rounds):
                    step_weights[slot, row] = weights[slot, row] * link_is_up[step, links[slot], row]
                for row in range(rounds):
                    messages[row] += step_weights[slot, row] > 0
        elif step == 0:
            for slot in range(len(neighbours)):
                for row in range(rounds):
                    messages[row] += steps if weights[slot, row] > 0 else 0
        _run_step(current, updated, step_weights, update_mask, adjacency, discard, scratch, extremes)
        current, updated = updated, current
    for row in range(rounds):
        for user in range(users):
            values[row, user] = current[user, row] if active[row, user] else values[row, user]


@subroutine
def _run_step(
    current: Floats,
    updated: Floats,
    weights: Floats,
    update_mask: Floats,
    adjacency: Adjacency,
    discard: int,
    scratch: Floats,
    extremes: Floats,
) -> None:
    """Run one consensus step, reading (users, rounds) `current` and writing `updated`."""
    starts, neighbours, _ = adjacency
    for user in range(len(current)):
        user_values = current[user]
        new_values = updated[user]
        first = int(starts[user])
        end = int(starts[user + 1])
        if discard >= 0 or first == end:
            dropped = extremes[: min(max(discard, 0), end - first)]
            _compute_w_msr_delta(
                new_values, user_values, current, weights, neighbours, range(first, end), scratch, dropped
            )
            for row in range(len(user_values)):
                new_values[row] = user_values[row] + update_mask[user, row] * new_values[row]
            continue
        # Unrolled by two links, to amortise the loop overhead over short rows. The 0/1 factors avoid branches.
        for slot in range(first, end, 2):
            second = min(slot + 1, end - 1)
            has_second = 1.0 if slot + 1 < end else 0.0
            user_mask = update_mask[user]
            neighbour = current[neighbours[slot]]
            other = current[neighbours[second]]
            weight = weights[slot]
            second_weight = weights[second]
            for row in range(len(user_values)):
                delta = weight[row] * (neighbour[row] - user_values[row]) + has_second * second_weight[row] * (
                    other[row] - user_values[row]
                )
                new_values[row] = (user_values[row] if slot == first else new_values[row]) + user_mask[row] * delta


@kernel
def _compute_link_weights(participation: Floats, starts: Ints, neighbours: Ints, metropolis: bool) -> Floats:
    """Compute (slots, rounds) link weights: 0 unless both ends are active, and else 1 or the Metropolis weight."""
    users, rounds = participation.shape
    degree = np.zeros((users, rounds))
    weights = np.empty((len(neighbours), rounds))
    if metropolis:
        for user in range(users):
            for slot in range(starts[user], starts[user + 1]):
                for row in range(rounds):
                    degree[user, row] += participation[neighbours[slot], row]
    for user in range(users):
        for slot in range(starts[user], starts[user + 1]):
            other = neighbours[slot]
            for row in range(rounds):
                both = participation[user, row] * participation[other, row]
                weights[slot, row] = both / (1 + max(degree[user, row], degree[other, row]))
    return weights


@subroutine
def _compute_w_msr_delta(
    delta: Floats,
    user_values: Floats,
    current: Floats,
    weights: Floats,
    neighbours: Ints,
    slots: range,
    scratch: Floats,
    extremes: Floats,
) -> None:
    """Write one user's W-MSR update to `delta`: the mean difference to its neighbours, without the F largest each way.

    Args:
        extremes: (F, 2, rounds) scratch for the F largest positive and negative differences, kept by insertion sort.
    """
    kept_counts = scratch[0]
    sides = scratch[1:3]
    rounds = len(user_values)
    for row in range(rounds):
        delta[row] = 0
        kept_counts[row] = 1
    for level in range(len(extremes)):
        for row in range(rounds):
            extremes[level, 0, row] = extremes[level, 1, row] = 0
    for slot in slots:
        weight = weights[slot]
        other = current[neighbours[slot]]
        for row in range(rounds):
            difference = weight[row] * (other[row] - user_values[row])
            sides[0, row] = max(difference, 0.0)
            sides[1, row] = max(-difference, 0.0)
            kept_counts[row] += weight[row]
        for level in range(len(extremes)):
            for side in range(2):
                for row in range(rounds):
                    stored = extremes[level, side, row]
                    candidate = sides[side, row]
                    extremes[level, side, row] = max(stored, candidate)
                    sides[side, row] = min(stored, candidate)
        for row in range(rounds):
            delta[row] += sides[0, row] - sides[1, row]
    for level in range(len(extremes)):
        for row in range(rounds):
            kept_counts[row] -= (extremes[level, 0, row] > 0) + (extremes[level, 1, row] > 0)
    for row in range(rounds):
        delta[row] /= kept_counts[row]


@kernel
def select_round_robin(values: Floats, active: Bools, honest: Bools, first_round: int) -> Array:
    """Select one active, honest user per round, round robin, and return its (networks, rounds) value; inf if none.

    Args:
        values, active: (networks, rounds, users).
        honest: (networks, users).
    """
    networks, rounds, users = values.shape
    chosen = np.empty((networks, rounds))
    candidates = np.empty(users + 1, np.int64)
    for network in range(networks):
        for row in range(rounds):
            candidate_count = 0
            for user in range(users):
                candidates[candidate_count] = user
                candidate_count += active[network, row, user] & honest[network, user]
            chosen[network, row] = (
                values[network, row, candidates[(first_round + row) % candidate_count]] if candidate_count else np.inf
            )
    return chosen
