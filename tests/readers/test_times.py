"""Round start times for each representation of time."""

import numpy as np
import pandas as pd
import pytest

from crnsim.base.errors import InputError
from crnsim.readers.log import read_log
from crnsim.readers.log_settings import LogColumns

ELAPSED_S = np.r_[np.arange(30) * 4.0, 600 + np.arange(30) * 4.0]
DURATIONS = pd.to_timedelta(ELAPSED_S, unit="s")
DATES = pd.Timestamp("2026-02-01 23:59:00") + DURATIONS
UNIX_S = (1_770_000_000 + ELAPSED_S).astype(np.int64)
TIME_COLUMNS = {
    "seconds": ELAPSED_S + 7,
    "unix_s": UNIX_S,
    "unix_ms": UNIX_S * 10**3,
    "unix_us": UNIX_S * 10**6,
    "unix_ns": UNIX_S * 10**9,
    "datetime": DATES,
    "zoned": DATES.tz_localize("Europe/Paris"),
    "day_first": DATES.strftime("%d/%m/%Y %H:%M:%S"),
    "clock_across_midnight": DATES.strftime("%H:%M:%S"),
    "timedelta": DURATIONS,
    "python_timedelta_text": [str(duration) for duration in (DURATIONS + pd.Timedelta("23:59:00")).to_pytimedelta()],
    "iso_duration": [duration.isoformat() for duration in DURATIONS],
}


def make_frame(**columns):
    bits = np.random.default_rng(0).integers(2, size=(len(ELAPSED_S), 3))
    return pd.DataFrame(bits, columns=["a", "b", "c"]).assign(**columns)


@pytest.mark.parametrize("name", TIME_COLUMNS)
def test_time_s_is_elapsed_seconds_in_frames_and_csv(name, tmp_path):
    frame = make_frame(time=TIME_COLUMNS[name])
    frame.to_csv(tmp_path / "log.csv", index=False)
    for source in (frame, tmp_path / "log.csv"):
        np.testing.assert_allclose(read_log(source).time_s, ELAPSED_S, atol=1e-6)


def test_time_s_is_none_without_times():
    assert read_log(make_frame()).time_s is None


def test_time_s_of_gathered_rounds_keeps_recording_gaps():
    frame = make_frame(time=ELAPSED_S).melt("time", var_name="user", value_name="report")
    frame["time"] += frame.user.map({"a": 0.0, "b": 0.1, "c": 0.3})
    np.testing.assert_allclose(read_log(frame).time_s, ELAPSED_S)


@pytest.mark.parametrize(
    "frame",
    [
        make_frame(t=ELAPSED_S),
        make_frame(**{"Time (ms)": ELAPSED_S * 1000}),
        make_frame(recorded=DURATIONS),
        make_frame(date=DATES.strftime("%Y-%m-%d"), time=DATES.strftime("%H:%M:%S")).sample(frac=1, random_state=0),
        make_frame().set_index(DATES),
    ],
    ids=["t", "unit_suffix", "timedelta", "separate_date", "index"],
)
@pytest.mark.filterwarnings("ignore:.*'date' holds no bit")
def test_time_column_is_inferred(frame):
    log = read_log(frame)
    assert log.users == ["a", "b", "c"]
    np.testing.assert_allclose(log.time_s, ELAPSED_S)


def test_user_named_t_is_not_time():
    powers = np.random.default_rng(0).normal(-90, 2, (60, 3))
    assert read_log(pd.DataFrame(powers, columns=["r", "s", "t"])).users == ["r", "s", "t"]


@pytest.mark.parametrize("is_long", [False, True])
def test_repeated_hour_keeps_file_order(is_long):
    local_times = pd.date_range("2026-10-25 01:00", periods=60, freq="4min", tz="Europe/Paris").tz_localize(None)
    frame = make_frame(time=local_times)
    log = read_log(frame.melt("time", var_name="user", value_name="report") if is_long else frame)
    np.testing.assert_array_equal(log.report_index.to_dense(log.values, np.nan), frame[["a", "b", "c"]])
    np.testing.assert_allclose(log.time_s, np.arange(60) * 240)


@pytest.mark.parametrize("readings_per_second", [2, 3, 10])
def test_repeated_timestamps_are_rounds_in_file_order(readings_per_second):
    frame = make_frame(time=UNIX_S[0] + np.arange(60) // readings_per_second)
    log = read_log(frame.melt("time", var_name="user", value_name="report"))
    np.testing.assert_array_equal(log.report_index.to_dense(log.values, np.nan), frame[["a", "b", "c"]])
    np.testing.assert_allclose(log.time_s, np.arange(60) / readings_per_second)


def test_repeated_timestamps_out_of_order_name_round_s():
    frame = make_frame(time=np.arange(60) % 30).melt("time", var_name="user", value_name="report")
    with pytest.raises(InputError, match=r"same user and time.*--round-s"):
        read_log(frame)
    assert len(read_log(frame, LogColumns(round_s=1)).rounds) == 30


@pytest.mark.parametrize("round_s", [8, 8000])
def test_round_s_of_millisecond_times_is_in_seconds_or_the_column_unit(round_s):
    log = read_log(make_frame(time=UNIX_S[0] * 1000 + np.arange(60) * 4000), LogColumns(round_s=round_s))
    np.testing.assert_allclose(log.time_s, np.arange(30) * 8)


@pytest.mark.parametrize("first_day", [46_054.375, 740_014.375], ids=["spreadsheet", "datenum"])
@pytest.mark.parametrize("step_s", [4, 3600])
def test_serial_dates_are_days(first_day, step_s):
    log = read_log(make_frame(time=first_day + np.arange(60) * step_s / 86_400))
    np.testing.assert_allclose(log.time_s, np.arange(60) * step_s, atol=1e-4)


@pytest.mark.parametrize("step_s", [0.1, 0.25, 4, 0.12345])
def test_seconds_since_midnight_are_not_serial_dates(step_s):
    times_s = np.arange(60) * step_s
    np.testing.assert_allclose(read_log(make_frame(time=46_054 + times_s)).time_s, times_s, atol=1e-6)
