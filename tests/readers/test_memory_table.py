"""DataFrames and arrays as the value of `measurements.file`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import crnsim
from crnsim.base.errors import InputError
from crnsim.parallel.payload import PayloadBuilder, to_portable_config


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    truth = np.arange(200) // 10 % 2
    powers = rng.normal(-90 + 3 * truth[:, None], 2, (200, 4)).round(2)
    return pd.DataFrame(powers, columns=list("abcd")).assign(truth=truth)


def make_scenario(data, **columns):
    return crnsim.Scenario(measurements={"file": data, **columns}, replications=2)


def test_frame_and_arrays_replay_as_their_csv(frame, tmp_path):
    frame.to_csv(tmp_path / "log.csv", index=False)
    expected = make_scenario(tmp_path / "log.csv").run().summary()
    for data in (frame, frame.to_numpy(), frame.to_records(index=False)):
        pd.testing.assert_frame_equal(make_scenario(data).run().summary(), expected)


def test_scenario_is_isolated_from_later_edits(frame):
    original = frame.copy()
    scenario = make_scenario(frame)
    frame.iloc[0, 0] += 1
    assert scenario.measurements == make_scenario(original).measurements != make_scenario(frame).measurements
    pd.testing.assert_frame_equal(scenario.measurements.file.to_frame(), original)


def test_cache_key_follows_content(frame):
    edited = frame.copy()
    edited.iloc[100, 2] += 0.01
    frames = (frame, frame.copy(), edited, frame.rename(columns={"a": "e"}))
    original, copy, *others = (PayloadBuilder().compute_fingerprint(make_scenario(data)) for data in frames)
    assert original == copy
    assert original not in others


def test_worker_receives_content(frame):
    fields = pickle.loads(pickle.dumps(to_portable_config(make_scenario(frame))))
    pd.testing.assert_frame_equal(crnsim.Scenario(**fields).measurements.file.to_frame(), frame)


def test_stored_result_loads_and_its_scenario_asks_for_the_data(frame, tmp_path):
    result = make_scenario(frame).run()
    stored = crnsim.Result.load(result.save_in(tmp_path))
    pd.testing.assert_frame_equal(stored.summary(), result.summary())
    with pytest.raises(InputError, match=r"measurements\.file was a DataFrame.*200 x 5.*Pass the same data again"):
        crnsim.Scenario(**stored.scenario)
