"""The Sybil attack: its identities, its single observation and its labels."""

import numpy as np
import pytest

from crnsim import Decision, Defence
from helpers import FAULTS, Trace, assert_rate, network, scenario

EPOCH_ROUNDS = 10


class ScriptedAccuser(Defence):
    """Accuses the listed users in each epoch."""

    accused: tuple[tuple[int, ...], ...]

    def setup(self, network):
        self._round_index = 0

    def receive(self, reports):
        suspicion = np.zeros(reports.network.users)
        suspicion[list(self.accused[self._round_index // EPOCH_ROUNDS])] = 1
        self._round_index += 1
        return Decision(reports.signs.sum(), suspicion)


def list_reporting_identities(result, arm, identity_count):
    scores = result.users.score.sel(detector=arm).isel(replication=0).transpose("epoch", "user").values
    return [np.flatnonzero(~np.isnan(row[:identity_count])).tolist() for row in scores]


@pytest.mark.parametrize("bands", [1, 2])
def test_accused_identity_is_replaced_in_accusing_arm_only(bands):
    # User 2 is accused while unused, so 3 replaces 1. In the fourth epoch only one identity is left for two accused.
    accuser = ScriptedAccuser(accused=((1, 2), (7,), (0,), (2, 3), (3, 4), ()))
    defences = [accuser, ScriptedAccuser(accused=((),) * 6, name="lenient")]
    attack = {"type": "sybil", "identity_count": 2, "users": [0, 1, 2, 3, 4]}
    config = {"network": network(3, 5), "epoch_rounds": EPOCH_ROUNDS, "bands": bands, "defences": defences}
    result = scenario(rounds=60, attacks=[attack], **config).run()
    expected = [[0, 1], [0, 3], [0, 3], [2, 3], [3, 4], [3, 4]]
    assert list_reporting_identities(result, "ScriptedAccuser", 5) == expected
    assert list_reporting_identities(result, "lenient", 5) == [[0, 1]] * 6
    assert (result.users.attacking == (result.users.score.notnull() & result.users.malicious)).all()


@pytest.mark.parametrize("reports", ["hard", "soft"])
@pytest.mark.parametrize("mode", ["flip", "always_busy", "always_idle"])
def test_identities_send_one_observation(mode, reports):
    config = {"rounds": 600, "network": network(3, 5), "sensing": {"reports": reports}}
    before = Trace(scenario(**config).run())
    after = Trace(scenario(attacks=[{"type": "sybil", "mode": mode, "probability": 0.6}], **config).run())
    active, unused = np.split(np.flatnonzero(after.malicious), [3])
    sensed = before.said[:, active[0]]
    is_changed = after.said[:, active[0]] != sensed
    can_change = {"flip": sensed | True, "always_busy": ~sensed, "always_idle": sensed}[mode]
    assert_rate(is_changed[can_change], 0.6)
    assert not is_changed[~can_change].any()
    assert (after.reports[:, active] == after.reports[:, active[:1]]).all()
    assert not np.isin(after.reports[:, unused], [0, 1]).any()
    assert not (after.attacking | after.lied)[:, unused].any()
    if reports == "soft":
        assert (after.energies[:, active] == after.energies[:, active[:1]]).all()
        assert (after.energies == before.energies)[~is_changed, active[0]].all()


def test_all_identities_are_silent_while_radio_is_absent():
    churn = {"stays": [{"user": 0, "join_round": 20}]}
    attack = {"type": "sybil", "users": [0, 1, 2]}
    trace = Trace(scenario(rounds=40, network=network(3, 3, churn=churn), attacks=[attack]).run())
    assert (np.isin(trace.reports[:, :3], [0, 1]) == (np.arange(40) >= 20)[:, None]).all()


def test_identities_are_honest_outside_schedule():
    before = Trace(scenario(rounds=40).run())
    after = Trace(scenario(rounds=40, attacks=[{"type": "sybil", "start_round": 25}]).run())
    assert (after.reports != before.reports).any(axis=1).tolist() == [False] * 25 + [True] * 15


@pytest.mark.filterwarnings("ignore::crnsim.CrnsimWarning")
@pytest.mark.parametrize(
    "config",
    [
        {"network": network(10, 3, -5.0)},
        {"measurements": {"file": FAULTS / "plog.csv"}, "network": {"malicious_users": 3}},
    ],
    ids=["simulated", "log"],
)
def test_detector_exhausts_identities_in_order(config):
    detector = {"type": "reputation", "accuse_above": 0.4}
    attack = {"type": "sybil", "identity_count": 1}
    result = scenario(rounds=200, attacks=[attack], detectors=[detector], **config).run()
    identities = np.flatnonzero(result.users.malicious.values[0])
    is_scored = result.users.score.notnull().isel(replication=0, detector=0).transpose("epoch", "user").values
    assert [np.flatnonzero(row[identities]).tolist() for row in is_scored] == [[0], [1], [2], [2]]
