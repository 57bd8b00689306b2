"""Track files: time origins, time formats and geographic coordinates."""

import numpy as np
import pandas as pd
import pytest

from crnsim import InputError, Movement
from crnsim.engine.config import resolve_config
from crnsim.engine.replications import ReplicationSampler
from crnsim.radio.links import RouteCursor
from helpers import scenario

ELAPSED_S = np.arange(41) * 100
TIMES = pd.Timestamp("2026-05-04 09:00:00") + pd.to_timedelta(ELAPSED_S, unit="s")


def follow_track(tmp_path, columns, **config):
    """Return the licensed user's (2001, 2) positions, 2 s apart."""
    pd.DataFrame(columns).to_csv(tmp_path / "track.csv", index=False)
    movement = {"type": "track", "file": tmp_path / "track.csv", **config}
    run_config = resolve_config(scenario(network={"geometry": {}, "licensed_movement": movement}))
    site = ReplicationSampler(run_config, "test").sample(0, 1).radio.site
    return RouteCursor(site.licensed[0].motion.source).positions(0, 2_001)[:, 0]


@pytest.mark.parametrize(
    "time_columns",
    [
        {"time_s": ELAPSED_S},
        {"time_s": ELAPSED_S + 28_800},
        {"time_s": ELAPSED_S + 1.7e9},
        {"timestamp": (ELAPSED_S + 1_700_000_000) * 1_000},
        {"time_ms": ELAPSED_S * 1_000},
        {"time": TIMES.strftime("%Y-%m-%dT%H:%M:%SZ")},
        {"time": TIMES.strftime("%H:%M:%S")},
        {name: (TIMES + pd.Timedelta(hours=14.5)).strftime(form) for name, form in (("date", "%F"), ("time", "%T"))},
    ],
)
def test_track_starts_at_its_earliest_time(tmp_path, time_columns):
    positions = follow_track(tmp_path, time_columns | {"x_m": 0.75 * ELAPSED_S, "y_m": 100})
    assert positions[:, 0] == pytest.approx(1.5 * np.arange(2_001), abs=1e-3)


@pytest.mark.parametrize("first_longitude", [20, 179.99])
def test_track_in_degrees_is_projected_to_metres(tmp_path, first_longitude):
    longitudes = (first_longitude + 0.03 * ELAPSED_S / 4_000 + 180) % 360 - 180
    columns = {"time": TIMES, "lat": 10.0, "lon": longitudes}
    # At 10 degrees north, a degree is 109,639 m of longitude and 110,608 m of latitude.
    assert follow_track(tmp_path, columns)[[0, -1]] == pytest.approx(np.array([[0, 0], [3_289.2, 0]]), abs=0.3)
    shifted = follow_track(tmp_path, columns, origin_deg=[9.99, first_longitude])
    assert shifted[0] == pytest.approx([0, 1_106.1], abs=0.3)


def test_track_row_without_fix_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"track.csv:3: 'lat' is 0.*over 500 km"):
        follow_track(tmp_path, {"t": [0, 1, 2], "lat": [48, 0, 48], "lon": [11, 0, 11]})


def test_inline_track_that_starts_after_the_run_is_refused():
    track = Movement.build({"type": "track", "points": [[28_800, 0, 0], [29_000, 50, 0]]})
    with pytest.raises(InputError, match="start at 28800 s, but the run ends at 4000 s"):
        track.check_duration(4_000)
