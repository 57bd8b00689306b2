"""Users who join and leave: a SimPy process that writes who is present in each round."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from crnsim.base.errors import InputError
from crnsim.base.settings import RoundIndex, Settings, UserCount
from crnsim.radio.activity import Process
from crnsim.radio.markov_chain import simulate_markov_states
from crnsim.radio.timeline import Timeline

_BATCH_REPORTS = 2**17


class Stay(Settings):
    """An interval of rounds in which one user is in the network."""

    user: UserCount
    """The user's index, from 0."""
    join_round: RoundIndex = 0
    """The first round in which the user is present."""
    leave_round: RoundIndex | None = None
    """The first round in which the user is absent again. By default it never leaves."""

    @model_validator(mode="after")
    def _check_round_order(self) -> Self:
        if self.leave_round is not None and self.leave_round <= self.join_round:
            raise InputError(
                f"is {self.leave_round}, but must be above join_round ({self.join_round}).", ("leave_round",)
            )
        return self


class Churn(Settings):
    """Users who join and leave. An absent user neither senses nor reports.

    Under random churn, each user's presence is an independent two-state Markov chain with the given mean durations.
    """

    mean_present_rounds: Annotated[float, Field(ge=1)] | None = None
    """The mean number of rounds for which a user is present. It enables random churn for every user."""
    mean_absent_rounds: Annotated[float, Field(ge=1)] = 100.0
    """The mean number of rounds for which a user is absent, under random churn."""
    stays: tuple[Stay, ...] = ()
    """Fixed intervals of presence. A user who has any is absent outside them."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.mean_present_rounds is None and not self.stays:
            raise InputError("needs mean_present_rounds or stays. Give one, or remove the block.")
        return self

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.mean_present_rounds else {"mean_absent_rounds": "mean_present_rounds is not given"}

    def compute_presence_fraction(self, users: int, rounds: int) -> float:
        """Compute the probability that a user is present, averaged over `users` users and `rounds` rounds."""
        present_rounds: dict[int, int] = {}
        for stay in self.stays:
            end_round = min(stay.leave_round or rounds, rounds)
            present_rounds[stay.user] = present_rounds.get(stay.user, 0) + max(0, end_round - stay.join_round)
        scheduled_fraction = 1 - sum(1 - min(count / rounds, 1) for count in present_rounds.values()) / users
        return scheduled_fraction / (1 + self.mean_absent_rounds / (self.mean_present_rounds or np.inf))

    def run(self, ctx: Timeline, users: int) -> Process:
        """Write (rounds, users) presence masks to `ctx` indefinitely, as a SimPy process."""
        p_leave = 1 / self.mean_present_rounds if self.mean_present_rounds else 0.0
        p_join = 1 / self.mean_absent_rounds
        state = ctx.rng.random(users) < p_join / (p_join + p_leave)
        while True:
            shape = min(ctx.rounds_left, max(1, _BATCH_REPORTS // users)), users
            if p_leave:
                present = simulate_markov_states(state, ctx.rng.random(shape), p_join, p_leave)
            else:
                present = np.ones(shape, bool)
            state = present[-1].copy()
            if self.stays:
                start = ctx.first_round + int(ctx.env.now)
                scheduled = np.ones(shape, bool)
                scheduled[:, [stay.user for stay in self.stays]] = False
                for stay in self.stays:
                    end = None if stay.leave_round is None else max(0, stay.leave_round - start)
                    scheduled[max(0, stay.join_round - start) : end, stay.user] = True
                present &= scheduled
            yield ctx.play(present)
