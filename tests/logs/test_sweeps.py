"""Logs of rtl_power, soapy_power, hackrf_sweep and rtl_power_fftw, and band tables."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from crnsim import InputError, Result, detect, figures, occupancy
from helpers import FAULTS, shared


def write_sweep_log(path, power_db, *, tool="rtl_power", delay_s=0.0):
    """Write (sweeps, 20) powers as four hops of five 1 MHz bins."""
    with path.open("w") as file:
        for sweep, row in enumerate(power_db):
            for position, hop in enumerate([0, 2, 1, 3] if tool == "hackrf_sweep" else range(4)):
                time = pd.Timestamp("2025-03-01 23:59") + pd.Timedelta(seconds=10 * sweep + delay_s)
                stamp = f"{time:%Y-%m-%d, %H:%M:%S}"
                if tool == "hackrf_sweep":
                    stamp += f".{position:06}"
                bins = [f"{value:.2f}" for value in row[5 * hop : 5 * hop + 5]]
                if tool == "rtl_power":
                    bins.append(bins[-1])
                edges = f"{(2_400 + 5 * hop) * 10**6}, {(2_405 + 5 * hop) * 10**6}, 1000000.00, 20"
                print(stamp, edges, *bins, sep=", ", file=file)
    return path


def simulate_powers(busy, seed=0):
    return np.random.default_rng(seed).normal(-70, 0.7, busy.shape) + 15 * busy


@pytest.mark.parametrize("name", ["sweep", "sweep_with_header"])
def test_sweep_log_occupancy_per_band_and_per_bin(name):
    result = occupancy(FAULTS / f"{name}.csv", band_hz=1e6).bands
    assert result.low_hz.tolist() == [400e6, 401e6, 402e6, 403e6]
    assert (result.occupancy.tolist(), set(result.readings)) == ([0.25, 0, 0, 1], {40})
    assert occupancy(FAULTS / f"{name}.csv").bands.occupancy.tolist() == np.repeat([0.25, 0, 0, 1], 4).tolist()


def test_real_sweep_log_separates_broadcast_and_cellular_bands_from_empty_ones():
    result = occupancy(shared("rtl_power/sweeps.csv"))
    assert dict(result.waterfall.sizes) == {"round": 7, "band": 920}
    occupancy_by_mhz = result.bands.set_index(result.bands.low_hz / 1e6).occupancy
    for low_mhz, high_mhz in [(88, 104), (792, 820), (926, 954)]:
        assert occupancy_by_mhz.loc[low_mhz:high_mhz].mean() == 1
    for low_mhz, high_mhz in [(530, 555), (630, 665), (895, 920), (965, 995)]:
        assert occupancy_by_mhz.loc[low_mhz:high_mhz].mean() < 0.01


@pytest.mark.parametrize("tool", ["rtl_power", "soapy_power", "hackrf_sweep"])
def test_reader_recovers_states_from_each_logger(tmp_path, tool, monkeypatch):
    monkeypatch.setattr("crnsim.readers.text_table._CHUNK_BYTES", 700)
    busy = np.random.default_rng(1).random((90, 20)) < 0.4
    power_db = np.where(busy & (np.arange(20) == 7), np.nan, simulate_powers(busy))
    path = write_sweep_log(tmp_path / "log.csv", power_db, tool=tool)
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    result = occupancy(path).waterfall
    assert (result.busy[:, :15] == busy[:, :15]).all()
    assert (result.busy[-1, 15:] == -1).all()
    assert result.power_db[:, :5].values == pytest.approx(power_db[:, :5], abs=0.006)
    assert occupancy(path, low_hz=2_403e6, high_hz=2_411e6, band_hz=4e6).bands.band.tolist() == ["2403 MHz", "2407 MHz"]


def test_reader_memory_is_bounded_by_result_size(tmp_path, monkeypatch):
    monkeypatch.setattr("crnsim.readers.text_table._CHUNK_BYTES", 2**18)
    monkeypatch.setattr("crnsim.readers.text_table._PEEK_BYTES", 2**16)
    bins = ", ".join(["-70.25"] * 100)
    peaks = []
    for sweeps in (10, 1_000, 10_000):
        times = pd.date_range("2025-03-01", periods=sweeps, freq="s")
        rows = (f"{time:%Y-%m-%d, %H:%M:%S}, 1000000, 2000000, 10000, 9, {bins}\n" for time in times)
        (path := tmp_path / "log.csv").write_text("".join(rows))
        tracemalloc.start()
        assert occupancy(path, band_hz=1e6).bands.readings.tolist() == [sweeps]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < path.stat().st_size / 3


def test_command_writes_table_and_waterfall(command):
    output = command("occupancy", FAULTS / "sweep.csv", "--band-hz", "1e6")
    assert "403 MHz" in output.out
    assert set(figures(Result.load("results/sweep.h5"))) == {"occupancy", "waterfall"}
    assert "crnsim occupancy" in command("detect", FAULTS / "sweep.csv").err


def test_detect_classifies_receivers_per_band(tmp_path):
    busy = np.random.default_rng(2).random((120, 20)) < 0.4
    for user in range(5):
        write_sweep_log(
            tmp_path / f"rx{user}.csv",
            simulate_powers(busy ^ ((np.arange(20) == 6) & (user == 3)), user) + 3 * user,
            delay_s=user,
        )
    result = detect(tmp_path)
    assert result.users.verdict.tolist() == ["honest"] * 3 + ["malicious", "honest"]
    assert result.bands.query("verdict == 'malicious'")[["band", "user"]].values.tolist() == [["2406 MHz", "rx3"]]
    assert (busy == result.decisions.busy.to_numpy().reshape(20, 120).T).all()


def test_detect_rejects_logs_without_common_times(tmp_path):
    for user in range(3):
        write_sweep_log(tmp_path / f"rx{user}.csv", simulate_powers(np.zeros((30, 20))), delay_s=86_400 * user)
    with pytest.raises(InputError, match="hardly ever recorded at the same time"):
        detect(tmp_path)


@pytest.fixture
def busy():
    return np.random.default_rng(3).random((30, 20)) < 0.3


@pytest.fixture
def log_path(tmp_path, busy):
    return write_sweep_log(tmp_path / "log.csv", simulate_powers(busy), tool="soapy_power")


def get_states(source, **config):
    return occupancy(source, **config).waterfall.busy.values


@pytest.mark.parametrize("removed_count", [3, 4, 6, 8, 20, 60, 90])
def test_reader_omits_truncated_last_line(log_path, busy, removed_count):
    log_path.write_text(log_path.read_text()[: -1 - removed_count])
    result = occupancy(log_path)
    expected = busy.astype(int)
    expected[-1, 15:] = -1
    assert (result.waterfall.busy.values == expected).all()
    assert any("truncated" in note for note in result.guesses)


def test_reader_keeps_complete_last_line_without_newline(log_path, busy):
    log_path.write_text(log_path.read_text().rstrip())
    assert (get_states(log_path) == busy).all()


@pytest.mark.parametrize("unit", [None, "linear"])
def test_reader_converts_linear_powers(log_path, busy, unit):
    frame = pd.read_csv(log_path, header=None)
    frame.iloc[:, 6:] = 10 ** (frame.iloc[:, 6:] / 10)
    frame.to_csv(log_path, header=False, index=False)
    assert (get_states(log_path, unit=unit) == busy).all()


def test_linear_unit_rejects_negative_powers(log_path):
    with pytest.raises(InputError, match="Set unit to db"):
        occupancy(log_path, unit="linear")


@pytest.mark.parametrize(
    ("cell", "expected"), [("-1.#J", 0), ("-1.#INF", 0), ("-inf", 0), ("1.#J", 1), ("-nan(ind)", 1), ("", -1)]
)
def test_reader_interprets_non_finite_cells(tmp_path, cell, expected):
    power_db = simulate_powers(np.zeros((30, 20)))
    power_db[4, 2] = 123
    path = write_sweep_log(tmp_path / "log.csv", power_db)
    path.write_text(path.read_text().replace("123.00", cell))
    assert get_states(path)[4, 2] == expected


@pytest.mark.parametrize(("interval_s", "step_back_s"), [(120, 3_600), (900, 3_600), (10, 45)])
def test_reader_keeps_file_order_when_clock_steps_back(log_path, busy, interval_s, step_back_s):
    frame = pd.read_csv(log_path, header=None)
    sweeps = frame.index // 4
    times = pd.Timestamp("2026-10-25 02:00") + pd.to_timedelta(interval_s * sweeps - step_back_s * (sweeps >= 15), "s")
    frame[0] = times.strftime("%F")
    frame[1] = times.strftime("%T")
    frame.to_csv(log_path, header=False, index=False)
    waterfall = occupancy(log_path).waterfall
    assert (waterfall.busy.values == busy).all()
    assert (np.diff(waterfall.time_s) == interval_s).all()


@pytest.mark.parametrize(("column", "ascending"), [(2, True), ([0, 1], False)])
def test_reader_restores_time_order_of_sorted_rows(log_path, busy, column, ascending):
    frame = pd.read_csv(log_path, header=None).sort_values(column, ascending=ascending, kind="stable")
    frame.to_csv(log_path, header=False, index=False)
    assert (get_states(log_path) == busy).all()


def test_reader_skips_bins_beyond_cropped_rtl_power_edges(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("2025-03-01, 10:00:00, 1000000, 1300000, 100000.00, 9, -9, -1, -2, -3, -8, -8\n")
    assert occupancy(path).waterfall.power_db.values[0] == pytest.approx([-1, -2, -3], abs=1e-4)


@pytest.mark.parametrize("has_times", [True, False])
def test_reader_parses_rtl_power_fftw_blocks(tmp_path, busy, has_times):
    lines = []
    for index, hop_db in enumerate(simulate_powers(busy).reshape(-1, 10)):
        if has_times:
            lines += ["# rtl-power-fftw output", f"# Acquisition start: 2025-03-01 10:00:{index:02} UTC", "#"]
        lines.append("# frequency [Hz] power spectral density [dB/Hz]")
        lines += [f"{433e6 + 1e5 * (index % 2 * 10 + bin_index):.6e} {hop_db[bin_index]:g}" for bin_index in range(10)]
        lines.append("")
    path = tmp_path / "log.txt"
    path.write_text("\n".join(lines[:-4]) + "\n4.34")
    result = occupancy(path)
    expected = busy.astype(int)
    expected[-1, -3:] = -1
    assert (result.waterfall.busy.values == expected).all()
    assert result.bands.low_hz.to_numpy() == pytest.approx(433e6 + 1e5 * np.arange(20))
    assert ("time_s" in result.waterfall) == has_times


def test_busy_value_inverts_bit_table(busy):
    table = pd.DataFrame(busy.astype(int)).add_prefix("channel")
    assert any("1 is read as busy" in note for note in occupancy(table).guesses)
    assert (get_states(table, busy_value=0) == ~busy).all()


def test_fixed_thresholds_replace_measured_one(log_path, busy):
    power_db = simulate_powers(busy).round(2)
    assert (get_states(log_path, threshold_db=-69.995) == (power_db > -69.995)).all()
    threshold_db = occupancy(log_path, margin_db=1).bands.threshold_db.to_numpy()
    assert threshold_db == pytest.approx(np.percentile(power_db, 10) + 1, abs=1e-3)


@pytest.mark.parametrize(
    "config", [{"pfa": 0.1, "margin_db": 3}, {"margin_db": 3, "threshold_db": -60}, {"busy_value": 0}]
)
def test_key_without_effect_is_rejected(log_path, config):
    with pytest.raises(InputError, match=f"{next(iter(config))}=.* has no effect"):
        occupancy(log_path, **config)
