"""Joint fusion of a window of rounds, after Abrardo and others: exact, and by message passing."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim import Array, Decision, Defence, Floats, InputError, Probability, PublicSettings, Reports, Search
from crnsim_detectors.learning.features import get_clipped_rates

AttackerFraction = Annotated[float, Field(gt=0, lt=1), Search(0.05, 0.5)]

_MIN_PROBABILITY = 1e-6


class WindowFusion(Defence):
    """Decides a window's rounds jointly once it is complete, so decisions are `window_rounds` - 1 rounds late.

    No state is carried from one window to the next. Define `fuse_windows`.
    """

    takes_stacks = needs_survey = True

    window_rounds: int
    liar_share: AttackerFraction = 0.3
    """The prior probability that a user is an attacker."""
    flip_probability: Annotated[Probability, Search(0.3, 1)] = 1.0
    """The assumed probability that an attacker flips a report."""

    @abstractmethod
    def fuse_windows(self, signs: Array, report_probabilities: Floats, state_priors: Floats) -> Floats:
        """Decide the rounds of complete windows.

        Args:
            signs: (networks, windows, rounds, users) 1 for a busy report, -1 for an idle one and 0 for a missing one.
            report_probabilities: (networks, users, 2, 2) the probability of a busy report, for an honest user and an
                attacker, in an idle and a busy round.
            state_priors: (3,) the probability that a round is busy: after an idle one, after a busy one, and if it
                is the window's first.

        Returns:
            (networks, windows, rounds) margins, positive for busy.
        """

    @property
    def delay_rounds(self) -> int:
        return self.window_rounds - 1

    def setup(self, network: PublicSettings) -> None:
        duty_cycle = network.duty_cycle
        p_idle_to_busy, p_busy_to_idle = network.switching or (duty_cycle, 1 - duty_cycle)
        state_priors = [p_idle_to_busy, 1 - p_busy_to_idle, duty_cycle]
        # The kernels take logarithms and odds of these.
        self._state_priors = np.clip(state_priors, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        self._pending_signs = np.zeros((len(network.snr_db), 0, network.users), np.int8)
        self._pending_margins: Floats = np.zeros((len(network.snr_db), self.delay_rounds))
        self.resurvey(network)

    def resurvey(self, network: PublicSettings) -> None:
        pd, pfa = get_clipped_rates(network)
        honest = np.stack([pfa, pd], axis=-1)
        self._report_probabilities = np.stack([honest, honest + self.flip_probability * (1 - 2 * honest)], axis=2)

    def receive(self, reports: Reports) -> Decision:
        network_count, round_count, user_count = reports.bits.shape
        signs = np.concatenate([self._pending_signs, reports.signs], axis=1)
        complete_rounds = signs.shape[1] // self.window_rounds * self.window_rounds
        windows = np.ascontiguousarray(signs[:, :complete_rounds])
        windows = windows.reshape(network_count, -1, self.window_rounds, user_count)
        new_margins = self.fuse_windows(windows, self._report_probabilities, self._state_priors)
        margins = np.hstack([self._pending_margins, new_margins.reshape(network_count, complete_rounds)])
        self._pending_signs = signs[:, complete_rounds:]
        self._pending_margins = margins[:, round_count:]
        return Decision(margins[:, :round_count])


class OptimumFusion(WindowFusion, name="optimum_fusion"):
    """Chooses the most probable sequence of states in a short window, marginalising over which users attack.

    The sequence s maximises P(s) sum_A P(A) prod_u P(reports of u | s, whether u is in A), over attacker sets A.
    """

    follows = "Abrardo, Barni, Kallas and Tondi (2016)"

    window_rounds: Annotated[int, Field(ge=1, le=12), Search(2, 7)] = 7
    """The number of rounds decided jointly. Each extra round doubles the cost."""
    liars: Annotated[int, Field(ge=0)] | None = None
    """The exact number of attackers, instead of `liar_share`."""

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.liars is None else {"liar_share": "liars is given"}

    def check_size(self, rounds: int, users: int) -> None:
        if self.liars is not None and self.liars > users:
            raise InputError(f"expects {self.liars} liars, but there are only {users} users. Lower `liars`.")

    def fuse_windows(self, signs: Array, report_probabilities: Floats, state_priors: Floats) -> Floats:
        from crnsim_detectors.defences.windowed_kernels import compute_map_margins

        attacker_count = -1 if self.liars is None else self.liars
        return compute_map_margins(signs, report_probabilities, state_priors, self.liar_share, attacker_count)


class MessagePassing(WindowFusion, name="message_passing"):
    """Approximates optimum fusion on a long window, by belief propagation between the states and the users' honesty."""

    follows = "Abrardo, Barni, Kallas and Tondi (2017)"

    window_rounds: Annotated[int, Field(ge=1, le=10_000), Search(5, 30)] = 27
    """The number of rounds decided jointly."""
    liar_share: AttackerFraction = 0.45
    """The prior probability that a user is an attacker."""
    flip_probability: Annotated[Probability, Search(0.3, 1)] = 0.7
    """The assumed probability that an attacker flips a report."""
    passes: Annotated[int, Field(ge=1, le=1_000)] = 5
    """The number of belief-propagation iterations."""
    compare_complement: bool = False
    """End as the authors do: invert a window's decisions if their complement is the more probable sequence. It helps
    if the attackers flip at `flip_probability`, and can raise the error under other attacks."""

    def fuse_windows(self, signs: Array, report_probabilities: Floats, state_priors: Floats) -> Floats:
        from crnsim_detectors.defences.windowed_kernels import pass_messages, score_sequences

        margins = pass_messages(signs, report_probabilities, state_priors, self.liar_share, self.passes)
        if not self.compare_complement:
            return margins
        decided, complement = (
            score_sequences(states, signs, report_probabilities, state_priors, self.liar_share)
            for states in (margins > 0, margins <= 0)
        )
        return np.where((complement > decided)[..., None], -margins, margins)
