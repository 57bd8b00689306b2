"""The random processes of `network.impairments`, against their own statistics, and their validation."""

import numpy as np
import pytest
from scipy import stats

from crnsim import InputError, Scenario
from crnsim.base.streams import Streams
from crnsim.radio.impairments import BandImpairments, ImpairmentCursor, Impairments
from helpers import FAULTS, assert_rate, network

ALPHA = 1e-4


def make_cursor(user_count, seed=0, positions_m=None, **keys):
    return ImpairmentCursor(BandImpairments(Impairments(**keys), user_count, positions_m, Streams(seed), Streams(seed)))


def test_offsets_are_normal_about_common_bias():
    offset_db = make_cursor(5_000, noise_bias_db=0.2, noise_offset_db=0.5).sample_rounds(1).offset_db
    assert stats.kstest(offset_db, stats.norm(0.2, 0.5).cdf).pvalue > ALPHA


@pytest.mark.parametrize("lag", [1, 20, 59])
def test_drift_is_stationary_with_exponential_autocorrelation(lag):
    user_count = 5_000
    drift_db = make_cursor(user_count, noise_drift_db=0.3, drift_coherence_rounds=20).sample_rounds(60).drift_db
    for round_index in (0, lag):
        assert stats.kstest(drift_db[round_index], stats.norm(0, 0.3).cdf).pvalue > ALPHA
    interval = stats.pearsonr(drift_db[0], drift_db[lag]).confidence_interval(1 - ALPHA)
    assert interval.low < np.exp(-lag / 20) < interval.high


def test_bursts_are_one_markov_chain_shared_by_group():
    bursts = {"users": 3, "inr_db": 10, "duty_cycle": 0.2, "mean_burst_rounds": 8}
    power = make_cursor(7, interference=bursts).sample_rounds(40_000).interference
    in_burst = power.any(axis=1)
    assert np.sort(np.unique(power[in_burst], axis=0)).tolist() == [[0, 0, 0, 0, 10, 10, 10]]
    assert_rate(~in_burst[1:][in_burst[:-1]], 1 / 8)
    assert_rate(in_burst[1:][~in_burst[:-1]], 1 / 32)


def test_bursts_start_stationary_at_random_users():
    bursts = {"users": 1, "duty_cycle": 0.4, "mean_burst_rounds": 1_000}
    power = np.array(
        [make_cursor(2, seed, interference=bursts).sample_rounds(1).interference[0] for seed in range(600)]
    )
    assert_rate(power[:, 0] > 0, 0.2)
    assert_rate(power[:, 1] > 0, 0.2)


def test_group_under_geometry_is_one_cluster():
    positions_m = np.array([[1_000 * (user % 3), user] for user in range(9)], float)
    bursts = {"users": 3, "duty_cycle": 1}
    cursors = (make_cursor(9, seed, positions_m, interference=bursts) for seed in range(30))
    groups = {tuple(np.flatnonzero(cursor.sample_rounds(1).interference)) for cursor in cursors}
    assert groups == {(0, 3, 6), (1, 4, 7), (2, 5, 8)}


def test_self_interference_is_independent_across_users_and_rounds():
    power = make_cursor(2, self_interference={"inr_db": 20, "probability": 0.3}).sample_rounds(20_000).interference
    assert np.unique(power).tolist() == [0, 100]
    assert_rate(power > 0, 0.3)
    assert_rate(power.all(axis=1), 0.09)
    assert_rate((power[::2] > 0) & (power[1::2] > 0), 0.09)


def test_values_do_not_depend_on_partition_of_rounds():
    keys = {"noise_drift_db": 1, "interference": {"duty_cycle": 0.5}, "self_interference": {}}
    whole = make_cursor(5, **keys).sample_rounds(200)
    cursor = make_cursor(5, **keys)
    parts = [cursor.sample_rounds(round_count) for round_count in [1, 62, 1, 66] + [7] * 10]
    assert np.array_equal(np.vstack([part.drift_db for part in parts]), whole.drift_db)
    assert np.array_equal(np.vstack([part.interference for part in parts]), whole.interference)


@pytest.mark.parametrize(
    ("impairments", "keys", "message"),
    [
        ({"noise_bias_db": 1}, {"sensing": {"model": "rates"}}, "network.impairments .*only rates"),
        ({"noise_bias_db": 1}, {"measurements": FAULTS / "plog.csv"}, "network.impairments .*the log replaces"),
        ({"noise_bias_db": 1}, {"references": ["theory"]}, "theory, .*network.impairments"),
        ({"drift_coherence_rounds": 5}, {}, "drift_coherence_rounds .*noise_drift_db is 0"),
        ({"noise_offset_db": -1}, {}, "noise_offset_db is -1"),
        ({"interference": {"users": 21}}, {}, "interference.users is 21, .*only 20 users"),
        ({"interference": {"duty_cycle": 0.95}}, {}, "Raise mean_burst_rounds from 10.* to at least 19"),
    ],
)
def test_invalid_impairments_are_refused(impairments, keys, message):
    with pytest.raises(InputError, match=message):
        Scenario(network={"impairments": impairments}, **keys)


def test_group_is_checked_against_honest_and_malicious_users_together():
    assert Scenario(network=network(2, 2, impairments={"interference": {"users": 4}})).users == 4
