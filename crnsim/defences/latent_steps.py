"""The compiled inner loop of Dawid and Skene's estimate."""

import numpy as np

from crnsim.base.arrays import Array, Floats, Ints
from crnsim.base.kernels import kernel, subroutine

_ZERO = np.float32(0)
_ONE = np.float32(1)
_CHUNK_SIZE = 4_096


def fit_latent(
    signs: Array, starts: Ints, rows: Ints | None, rounds: int, limits: tuple[int, float]
) -> tuple[Floats, ...]:
    """Estimate each window's busy probabilities, Pd and Pfa from (windows, reports) signs sorted by user.

    Args:
        starts: (users + 1,) where each user's signs begin.
        rows: each sign's round, or None if every user has a sign for every round, which is several times quicker.
        limits: the maximum iteration count, and the tolerance.
    """
    users = len(starts) - 1
    busy, pd, pfa = (np.ones((len(signs), size), np.float32) for size in (rounds, users, users))
    _fit_windows(signs, starts, rows, busy, pd, pfa, np.empty((2, rounds), np.float32), np.empty((2, users)), *limits)
    return busy, pd, pfa


@kernel
def _fit_windows(
    all_signs: Array,
    starts: Ints,
    rows: Ints | None,
    all_busy: Floats,
    all_pd: Floats,
    all_pfa: Floats,
    by_round: Floats,
    by_user: Floats,
    iterations: int,
    tolerance: float,
) -> None:
    evidence = by_round[0]
    voters = by_round[1]
    busy_counts = by_user[0]
    idle_counts = by_user[1]
    rounds = len(evidence)
    users = len(busy_counts)
    for window in range(len(all_signs)):
        signs = all_signs[window]
        busy = all_busy[window]
        pd = all_pd[window]
        pfa = all_pfa[window]
        for row in range(rounds):
            evidence[row] = voters[row] = 0
        for user in range(users):
            first, end = starts[user], starts[user + 1]
            busy_counts[user], idle_counts[user] = _sum_weights(busy, signs, rows, first, end)
            _add_evidence(evidence, signs, rows, first, end, _ONE, _ZERO)
            _add_evidence(voters, signs, rows, first, end, _ONE, _ONE)
        for row in range(rounds):
            busy[row] = evidence[row] / voters[row] if voters[row] else 0.5
        for _ in range(iterations):
            busy_rounds = 1.0
            for row in range(rounds):
                busy_rounds += busy[row]
            prior = np.log(busy_rounds / (rounds + 2 - busy_rounds))
            for row in range(rounds):
                evidence[row] = prior
            for user in range(users):
                first, end = starts[user], starts[user + 1]
                hits, misses = _sum_weights(busy, signs, rows, first, end)
                alarms = max(busy_counts[user] - hits, 0)
                rejections = max(idle_counts[user] - misses, 0)
                hit = pd[user] = (hits + 1) / (hits + misses + 2)
                alarm = pfa[user] = (alarms + 1) / (alarms + rejections + 2)
                if_busy = np.log(hit / alarm)
                if_idle = np.log((1 - hit) / (1 - alarm))
                _add_evidence(evidence, signs, rows, first, end, np.float32(if_busy), np.float32(if_idle))
            total_change = 0.0
            for row in range(rounds):
                updated = 1 / (1 + np.exp(-min(max(evidence[row], -30.0), 30.0)))
                total_change += abs(updated - busy[row])
                busy[row] = updated
            if total_change < tolerance * rounds:
                break


@subroutine
def _sum_weights(weights: Floats, signs: Array, rows: Ints | None, first: int, end: int) -> tuple[float, float]:
    """Sum `weights` over the rounds in which one user reported busy, and over those in which it reported idle."""
    busy_total = idle_total = 0.0
    # Short float32 sums are fast; their total is kept in float64, so that a long log loses nothing.
    for start in range(first, end, _CHUNK_SIZE):
        busy_sum = idle_sum = _ZERO
        for step in range(min(_CHUNK_SIZE, end - start)):
            # Unsigned, so that no check for a negative index keeps the loop from being vectorised.
            index = np.uint64(start + step)
            weight = weights[np.uint64(start - first + step if rows is None else rows[index])]
            busy_sum += weight if signs[index] > 0 else _ZERO
            idle_sum += weight if signs[index] < 0 else _ZERO
        busy_total += float(busy_sum)
        idle_total += float(idle_sum)
    return busy_total, idle_total


@subroutine
def _add_evidence(
    totals: Floats, signs: Array, rows: Ints | None, first: int, end: int, if_busy: np.float32, if_idle: np.float32
) -> None:
    """Add `if_busy` or `if_idle` to the total of each round in which one user reported busy or idle."""
    for step in range(end - first):
        index = np.uint64(first + step)
        term = (if_busy if signs[index] > 0 else _ZERO) + (if_idle if signs[index] < 0 else _ZERO)
        totals[np.uint64(step if rows is None else rows[index])] += term
