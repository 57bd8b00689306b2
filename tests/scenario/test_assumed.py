"""The `assumed` block misinforms the fusion centre, and nobody else."""

import math

import numpy as np
import pytest

from crnsim import Defence, Fading, InputError, Scenario
from crnsim.engine.access_arm import compute_band_switching
from crnsim.engine.config import resolve_config
from helpers import FAULTS, figure, network, scenario

ASSUMED = {"duty_cycle": 0.1, "mean_busy_rounds": 40}


def collect_public_values(*attributes, **keys):
    """Run a scenario, and return the distinct values of `attributes` in the settings that a defence receives."""
    values = set()

    class Recorder(Defence):
        def receive(self, reports):
            values.add(tuple(getattr(reports.network, attribute) for attribute in attributes))
            return 0.0

    scenario(rounds=200, defences=[Recorder()], **keys).run()
    return values


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"bands": [{}, {"licensed_user": {"type": "markov", "duty_cycle": 0.8}}]},
        {"measurements": FAULTS / "plog.csv"},
        {"network": {"geometry": {}, "movement": "random_waypoint", "survey_period_rounds": 50, "survey_error_db": 1}},
    ],
)
def test_defence_receives_assumed_activity(keys):
    assert collect_public_values("duty_cycle", "mean_busy_rounds", assumed=ASSUMED, **keys) == {(0.1, 40)}


def test_omitted_key_keeps_true_value():
    assert collect_public_values("duty_cycle", "mean_busy_rounds", assumed={"duty_cycle": 0.1}) == {(0.1, 10)}


def test_attackers_and_genie_use_true_activity():
    config = scenario(rounds=300, attacks=["invented_band"], references=["genie"], defences=["chair_varshney"])
    expected = config.run().traces
    traces = config.replace({"assumed": {"duty_cycle": 0.001, "mean_busy_rounds": 40}}).run().traces
    assert traces.reports.equals(expected.reports)
    assert traces.decisions.sel(arm="genie").equals(expected.decisions.sel(arm="genie"))
    assert not traces.decisions.sel(arm="chair_varshney").equals(expected.decisions.sel(arm="chair_varshney"))


def test_theory_uses_assumed_vote_and_true_duty_cycle():
    keys = {"assumed": {"duty_cycle": 0.02}, "references": ["theory"], "replications": 10}
    result = scenario(network=network(5, snr_db=-12), fusion="optimal_vote", **keys).run()
    expected_error = figure(result, "global_error", "theory")
    assert figure(result, "global_error", column="low") < expected_error < figure(result, "global_error", column="high")


def test_access_policies_receive_assumed_switching():
    switching = compute_band_switching(resolve_config(Scenario(bands=2, assumed=ASSUMED)))
    np.testing.assert_allclose(switching, [[1 / 360] * 2, [1 / 40] * 2])


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (0.1, 40)),
        ({"measurements": FAULTS / "plog.csv"}, (0.1, 40)),
        ({"bands": [{}, {"licensed_user": "on_off"}]}, (0.1, 40)),
        ({"training": {"set": {"assumed": None}}}, (0.5, 10)),
        ({"training": {"set": {"assumed.duty_cycle": 0.2}}}, (0.2, 40)),
        ({"training": {"set": {"licensed_user.duty_cycle": 0.3}}}, (0.3, 40)),
    ],
)
def test_training_networks_follow_assumed_activity(keys, expected):
    training_scenario = Scenario(assumed=ASSUMED, **keys).derive_training_scenario()
    # A sweep's workers derive it a second time.
    for config in (training_scenario, training_scenario.derive_training_scenario()):
        activities = [plan.activity for plan in config.get_band_plans()]
        assert {(activity.duty_cycle, activity.mean_busy_rounds) for activity in activities} == {expected}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"assumed": {"duty_cycle": 0.95}}, "Raise assumed.mean_busy_rounds from 10.* to at least 19"),
        ({"assumed": {"duty_cycle": 0.1}}, "assumed.duty_cycle is 0.1, but has no effect"),
        ({"assumed": {"mean_busy_rounds": 5}, "fusion": "optimal_vote"}, "read only the duty cycle"),
    ],
)
def test_impossible_or_unread_assumption_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        scenario(**keys).run()


class IndependentFading(Fading):
    def gains(self, rng, shape):
        return rng.exponential(size=shape)


class FrozenFading(Fading):
    def gains(self, rng, shape):
        self._gain = getattr(self, "_gain", 1.0)
        return np.full(shape, self._gain)


@pytest.mark.parametrize(
    ("fading", "expected"),
    [({"type": "rayleigh", "coherence_rounds": 200}, 200), (IndependentFading(), 1), (FrozenFading(), math.inf)],
)
def test_defence_receives_fading_coherence_rounds(fading, expected):
    assert collect_public_values("fading_coherence_rounds", channel={"fading": fading}) == {(expected,)}
