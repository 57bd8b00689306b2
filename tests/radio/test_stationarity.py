"""The mobility models have no initial transient."""

import numpy as np
import pytest
from scipy import stats

from crnsim.engine.config import resolve_config
from crnsim.engine.replications import ReplicationSampler
from crnsim.radio.links import RouteCursor
from helpers import assert_rate, scenario

USER_COUNT = 4_000


def sample_paths(movement, round_count, users=USER_COUNT, **geometry):
    config = scenario(network={"users": users, "malicious_users": 0, "geometry": geometry, "movement": movement})
    site = ReplicationSampler(resolve_config(config), "test").sample(0, 1).radio.site
    return RouteCursor(site.route).positions(0, round_count).astype(float)


@pytest.mark.parametrize(
    "movement",
    [
        {"type": "random_waypoint"},
        {"type": "random_waypoint", "pause_s": 200},
        {"type": "random_waypoint", "speed_m_s": 10, "side_m": 3_000},
        {"type": "gauss_markov", "speed_m_s": 10},
        {"type": "gauss_markov", "speed_m_s": 10, "side_m": 3_000},
    ],
)
def test_position_and_speed_distributions_are_constant(movement):
    positions = sample_paths(movement, 1_000)
    radii = np.linalg.norm(positions, axis=2)
    speeds = np.linalg.norm(np.diff(positions, axis=0), axis=2).round(1)
    for values in (radii, speeds):
        for round_index in (0, 30):
            assert stats.ks_2samp(values[round_index], values[-1], method="asymp").pvalue > 1e-4


def test_random_waypoint_starts_with_theoretical_pause_fraction_and_speed():
    positions = sample_paths({"type": "random_waypoint", "pause_s": 200}, 2)
    speeds = np.linalg.norm(positions[1] - positions[0], axis=1) / 2
    mean_leg_s = 521.4 * np.log(5) / 4  # The mean distance in a 1 km square, times E[1/v] for v in [1, 5].
    assert_rate(speeds == 0, (200 - 2) / (200 + mean_leg_s))
    assert speeds.mean() == pytest.approx(521.4 / (200 + mean_leg_s), abs=4 * stats.sem(speeds))


@pytest.mark.parametrize("movement", ["random_waypoint", "gauss_markov"])
def test_configured_positions_are_the_start(movement):
    positions_m = [[0, 0], [300, -200]]
    assert sample_paths(movement, 1, users=2, positions_m=positions_m)[0].tolist() == positions_m
