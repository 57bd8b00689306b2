"""Isolation of users that often disagree with the decision, after Rawat and others (2011)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim import Decision, Defence, Floats, PublicSettings, Reports, Search
from crnsim_detectors.learning.features import compute_report_llrs


class Isolation(Defence, name="isolation"):
    """Permanently excludes a user whose reports differ from the decision too often within one window.

    The remaining users are fused by the Chair-Varshney rule: the sum of their reports' log-likelihood ratios. If most
    users are attackers, the honest ones are excluded.
    """

    takes_stacks = needs_survey = True
    follows = "Rawat, Anand, Chen and Varshney (2011)"

    window_rounds: Annotated[int, Field(ge=1, le=10**6), Search(10, 200, log=True)] = 50
    """The number of rounds over which mismatches are counted."""
    most_mismatches: Annotated[int, Field(ge=0)] | None = None
    """The maximum mismatches per window, for every user. By default it follows from each user's estimated SNR."""
    false_isolation: Annotated[float, Field(gt=0, lt=1), Search(1e-8, 1e-2, log=True)] = 1e-4
    """The probability that an honest user exceeds its threshold in one window, if the decisions are correct."""

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.most_mismatches is None else {"false_isolation": "most_mismatches is given"}

    def setup(self, network: PublicSettings) -> None:
        self._mismatch_counts = np.zeros(network.snr_db.shape)
        self._is_isolated = np.zeros(network.snr_db.shape, bool)
        self._round_index = 0
        self.resurvey(network)

    def resurvey(self, network: PublicSettings) -> None:
        from scipy import stats

        pd, pfa = network.reported_rates
        if self.most_mismatches is None:
            error_rates = network.duty_cycle * (1 - pd) + (1 - network.duty_cycle) * pfa
            self._max_mismatches: Floats = stats.binom.isf(self.false_isolation, self.window_rounds, error_rates)
        else:
            self._max_mismatches = np.full(pd.shape, self.most_mismatches)
        self._report_llrs = compute_report_llrs(network)

    def receive(self, reports: Reports) -> Decision:
        busy_llrs, idle_llrs = self._report_llrs
        signs = reports.signs
        round_count = signs.shape[1]
        margins = np.empty(signs.shape[:2])
        isolation_history = np.empty(signs.shape, bool)
        first_end = self.window_rounds - self._round_index % self.window_rounds
        window_ends = range(first_end, round_count, self.window_rounds)
        for start, stop in zip([0, *window_ends], [*window_ends, round_count], strict=True):
            segment = signs[:, start:stop]
            isolation_history[:, start:stop] = self._is_isolated[:, None]
            weights = (segment != 0) & ~self._is_isolated[:, None]
            llrs = np.where(segment > 0, busy_llrs[:, None], idle_llrs[:, None]) * weights
            margins[:, start:stop] = np.where(self._is_isolated.all(axis=1, keepdims=True), np.inf, llrs.sum(axis=2))
            opposite_signs = np.where(margins[:, start:stop, None] > 0, -1, 1)
            self._mismatch_counts += (segment == opposite_signs).sum(axis=1)
            self._round_index += stop - start
            if self._round_index % self.window_rounds == 0:
                self._is_isolated |= self._mismatch_counts > self._max_mismatches
                self._mismatch_counts[:] = 0
                isolation_history[:, stop - 1] = self._is_isolated
        return Decision(margins, isolation_history)
