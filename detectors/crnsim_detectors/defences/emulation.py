"""Two tests that distinguish a primary-user emulator from the licensed user by the received power."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from crnsim import Decision, Defence, InputError, PublicSettings, Reports, Search, ratio

_LINEAR_SNR_GRID = np.geomspace(0.003, 30, 15)
_NORMAL_QUANTILES = np.array([-1.53, -0.89, -0.49, -0.16, 0.16, 0.49, 0.89, 1.53])
_NO_SIGNAL_DB = -200.0


class PowerTest(Defence, name="power_test"):
    """Declares busy only if the energies fit the licensed user better than they fit noise or an emulator.

    margin = ln P(licensed user | energies) - ln P(idle or emulator | energies). The licensed user gives each user its
    estimated SNR. An emulator's SNRs are modelled as normal in dB about the network's median. Every report is trusted.
    """

    takes_stacks = stateless = needs_soft_reports = needs_survey = True
    follows = "Chen, Park and Reed (2008)"

    outsider_chance: Annotated[float, Field(gt=0, lt=1), Search(0.01, 0.9)] = 0.44
    """The prior probability that an emulator transmits in an idle round."""
    spread_db: Annotated[float, Field(ge=0, le=100), Search(1, 12)] = 3.0
    """The standard deviation of an emulator's SNR over the users."""

    def setup(self, network: PublicSettings) -> None:
        self._edges = tuple(sorted({network.threshold, 0.9, 0.96, *(1 + _LINEAR_SNR_GRID).tolist()}))
        emulator_snr_db = np.median(network.snr_db, axis=1, keepdims=True) + self.spread_db * _NORMAL_QUANTILES
        pmfs = np.broadcast_arrays(
            network.level_law(self._edges, np.full_like(network.snr_db, _NO_SIGNAL_DB)),
            network.level_law(self._edges, emulator_snr_db).mean(axis=1, keepdims=True),
            network.level_law(self._edges, network.snr_db),
        )
        # A missing report has level -1, which indexes the appended column of zeros.
        self._log_pmfs = np.pad(np.log(np.array(pmfs) + 1e-4), [(0, 0)] * 3 + [(0, 1)])
        busy = min(max(network.duty_cycle, 1e-6), 1 - 1e-6)
        self._log_priors = np.log([(1 - busy) * (1 - self.outsider_chance), (1 - busy) * self.outsider_chance, busy])

    def receive(self, reports: Reports) -> Decision:
        levels = reports.levels(self._edges)
        network_indices = np.arange(len(levels))[:, None, None]
        user_indices = np.arange(levels.shape[2])
        idle, emulator, licensed = (
            log_pmf[network_indices, user_indices, levels].sum(axis=2) + log_prior
            for log_pmf, log_prior in zip(self._log_pmfs, self._log_priors, strict=True)
        )
        vacant = np.logaddexp(idle, emulator)
        return Decision(licensed - vacant, outsider=np.exp(emulator - np.logaddexp(vacant, licensed)))


class TwoThresholds(Defence, name="two_thresholds"):
    """Declares busy if the received signal power lies between two thresholds, and an emulator if it exceeds both.

    power = sum(energy - 1) / sum(estimated linear SNR), over the users that reported, so the licensed user gives
    about 1. `crnsim tune` searches the thresholds.
    """

    takes_stacks = stateless = needs_soft_reports = needs_powers = needs_survey = True
    follows = "[29] in Ezhilarasi and Clement (2023)"

    low: Annotated[float, Field(gt=0), Search(0.05, 0.9)] = 0.43
    """The relative power below which the band is declared idle."""
    high: Annotated[float, Field(gt=0), Search(1.1, 10, log=True)] = 1.8
    """The relative power above which an emulator is declared."""

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.low >= self.high:
            raise InputError(f"is {self.low:g}, but must be below high, which is {self.high:g}.", ("low",))
        return self

    def receive(self, reports: Reports) -> Decision:
        assert reports.energies is not None
        expected = np.where(reports.heard, 10 ** (reports.network.snr_db[:, None] / 10), 0).sum(axis=2)
        measured = np.where(reports.heard, reports.energies - 1, 0).sum(axis=2)
        power = ratio(measured, expected, empty=1)
        return Decision(np.minimum(power - self.low, self.high - power), outsider=(power > self.high).astype(float))
