"""The driver: delay alignment, observers, and reports from outside the simulator."""

import numpy as np
import pytest

from crnsim import Defence, Fusion, Scenario
from crnsim.engine.batches import BatchSize, iter_batches
from crnsim.engine.config import resolve_config
from crnsim.engine.driver import ReportDriver, run_batch
from crnsim.engine.methods import TrainedMethods
from crnsim.engine.records import StepObserver
from crnsim.engine.replications import ReplicationSampler

ROUND_COUNT = 23


class DelayedFirstUser(Defence):
    """A defence that declares the report of user 0, `delay` rounds late."""

    takes_stacks = True
    delay: int = 0

    @property
    def delay_rounds(self):
        return self.delay

    def setup(self, network):
        self._buffer = np.zeros((len(network.snr_db), self.delay), bool)

    def receive(self, reports):
        round_count = reports.bits.shape[1]
        bits = np.hstack([self._buffer, reports.bits[..., 0]])
        self._buffer = bits[:, round_count:]
        return bits[:, :round_count]


class CallRecorder(StepObserver):
    def __init__(self):
        self.calls = []

    def begin_batch(self, batch):
        self.calls.append("begin")

    def observe_step(self, record):
        self.calls.append(record.start)

    def end_batch(self, batch):
        self.calls.append("end")


def simulate_records(defences, step_rounds, observers=()):
    config = resolve_config(Scenario(rounds=ROUND_COUNT, replications=2, attacks=["ssdf"]))
    sampler = ReplicationSampler(config, "test")
    batches = iter_batches([sampler.sample(index, ROUND_COUNT) for index in range(2)], BatchSize(2, step_rounds))
    return list(run_batch(config, TrainedMethods(Fusion.build("majority"), defences), observers, next(batches)))


@pytest.mark.parametrize("delay", [0, 3, 12, 40])
@pytest.mark.parametrize("step_rounds", [1, 5, ROUND_COUNT])
def test_observers_receive_aligned_steps_in_order(delay, step_rounds):
    recorder = CallRecorder()
    defences = {"none": DelayedFirstUser(delay=1), "delayed": DelayedFirstUser(delay=delay)}
    records = simulate_records(defences, step_rounds, [recorder])
    assert recorder.calls == ["begin", *range(0, ROUND_COUNT, step_rounds), "end"]
    for record in records:
        for step in record.arms.values():
            np.testing.assert_array_equal(step.decision, record.build_undefended_reports().bits[..., 0])
            np.testing.assert_array_equal(step.truth, record.transmissions.busy)


@pytest.mark.parametrize("delay", [0, 4])
def test_report_driver_reproduces_simulated_margins_round_by_round(delay):
    defences = {"none": Fusion.build("majority"), "delayed": DelayedFirstUser(delay=delay)}
    (simulated,) = simulate_records(defences, ROUND_COUNT)
    reports = simulated.build_undefended_reports()
    driver = ReportDriver(defences, reports.network)
    records = []
    for row in range(ROUND_COUNT):
        records += driver.push_reports(reports.mapped(lambda array, row=row: array[:, row : row + 1]))
        assert len(records) == max(0, row + 1 - delay)
    records += driver.finish_batch()
    for name in defences:
        margins = np.hstack([record.arms[name].margin for record in records])
        np.testing.assert_array_equal(margins, simulated.arms[name].margin)
