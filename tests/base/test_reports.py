"""A report field is declared once, and every operation on Reports handles it."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from crnsim import Reports
from helpers import reports_of


@dataclass(eq=False)
class TimedReports(Reports):
    latency: np.ndarray = field(metadata={"missing": -1})


@pytest.fixture
def reports():
    return TimedReports.from_reports(reports_of(np.ones((4, 3)), soft=True), latency=np.arange(12).reshape(4, 3))


def test_added_field_is_sliced_and_concatenated(reports):
    joined = Reports.join([reports[2:], reports.mapped(lambda array: array[:1])], reports.network)
    assert type(joined) is TimedReports
    assert joined.latency[:, 0].tolist() == [6, 9, 0]
    assert joined.abstained is None


def test_added_field_gets_its_missing_value(reports):
    masked = reports.only(np.array([True, False, True]))
    assert masked.latency[1].tolist() == [3, -1, 5]
    assert np.isnan(masked.energies[:, 1]).all()
    assert masked.heard[0].tolist() == [True, False, True]
    padding = reports.all_missing(2)
    assert padding.latency.tolist() == [[-1] * 3] * 2
    assert np.isnan(padding.energies).all()
    assert not padding.heard.any()


def test_replace_networks_writes_added_field_to_a_copy(reports):
    assert reports.replace_networks([0], reports[3:]).latency[:, 0].tolist() == [9, 3, 6, 9]
    assert reports.latency[0, 0] == 0


def test_field_without_missing_value_is_refused():
    @dataclass(eq=False)
    class Incomplete(Reports):
        latency: np.ndarray

    with pytest.raises(TypeError, match=r"Incomplete\.latency declares no value for a missing report"):
        Incomplete.from_reports(reports_of([[1.0]]), latency=np.zeros((1, 1)))[:]
