"""The occupancy threshold, on seeded synthetic logs whose true states are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from crnsim import occupancy


def simulate_log(
    seed,
    *,
    sweeps=120,
    hops=6,
    bins=32,
    averages=100,
    rolloff_db=0,
    dc_spike_db=0,
    tilt_db=0,
    ripple_db=0,
    hop_gain_db=0,
    gain_jitter_db=0,
    drift_db=0,
    snr_db=15,
    duty_cycles=(0, 0, 0.05, 0.5, 0.95, 1),
    channel_bins=4,
):
    """Return (sweeps, hops * bins) powers in dB and true states. Signals and noise are Gaussian."""
    rng = np.random.default_rng(seed)
    passband_db = -rolloff_db * np.linspace(-1, 1, bins) ** 4
    passband_db[bins // 2] += dc_spike_db
    ramp = np.linspace(0, 1, hops * bins)
    floor_db = -60 + np.tile(passband_db, hops) + tilt_db * ramp + ripple_db * np.sin(9 * ramp)
    gain_db = drift_db * np.sin(np.linspace(0, 5, sweeps))[:, None] / 2
    floor_db += rng.uniform(-hop_gain_db, hop_gain_db, hops).repeat(bins)
    gain_db = gain_db + rng.normal(0, gain_jitter_db, (sweeps, hops)).repeat(bins, axis=1)
    channel_duty_cycles = rng.permutation(np.resize(duty_cycles, hops * bins // channel_bins))
    busy = (rng.random((sweeps, len(channel_duty_cycles))) < channel_duty_cycles).repeat(channel_bins, axis=1)
    power = rng.gamma(averages, 1 / averages, busy.shape) * (1 + busy * 10 ** (snr_db / 10))
    return (floor_db + gain_db + 10 * np.log10(power)).round(2), busy


def build_sweep_frame(power_db, hops):
    times = pd.date_range("2025-03-01", periods=len(power_db), freq="10s").repeat(hops)
    rows = power_db.reshape(len(times), -1)
    step_hz = 62_500
    low_hz = 400_000_000 + np.tile(np.arange(hops), len(power_db)) * rows.shape[1] * step_hz
    fields = {"date": times.strftime("%F"), "time": times.strftime("%T"), "low": low_hz}
    fields |= {"high": low_hz + rows.shape[1] * step_hz, "step": step_hz, "samples": 100}
    return pd.concat([pd.DataFrame(fields), pd.DataFrame(rows).add_prefix("bin")], axis=1)


def measure_error_rates(seed, config=None, **scene):
    """Return the false-alarm and miss rates of one simulated log."""
    power_db, busy = simulate_log(seed, **scene)
    decisions = occupancy(build_sweep_frame(power_db, scene.get("hops", 6)), **config or {}).waterfall.busy.values
    busy = busy.reshape(*decisions.shape, -1).any(axis=2)
    return decisions[~busy].mean(), (1 - decisions[busy]).sum() / max(busy.sum(), 1)


IMPAIRED = {"rolloff_db": 8, "dc_spike_db": 10, "tilt_db": 6, "drift_db": 2}
SCENES = {
    "flat": {},
    "impaired": IMPAIRED,
    "long_average": IMPAIRED | {"averages": 10_000},
    "short_average": IMPAIRED | {"averages": 8},
    "unaveraged": {"averages": 1, "snr_db": 35},
    "unaveraged_impaired": IMPAIRED | {"averages": 1, "snr_db": 35},
    "unaveraged_few_sweeps": {"averages": 1, "snr_db": 35, "sweeps": 5, "hops": 20},
    "single_hop": IMPAIRED | {"hops": 1, "bins": 64, "tilt_db": 0},
    "two_hops": IMPAIRED | {"hops": 2, "tilt_db": 0},
    "three_sweeps": IMPAIRED | {"sweeps": 3, "hops": 20, "drift_db": 0},
    "one_sweep": IMPAIRED | {"sweeps": 1, "hops": 20},
    "ripple": {"ripple_db": 2.5, "hops": 12},
    "hop_gains": {"hop_gain_db": 2, "rolloff_db": 6},
    "gain_jitter": {"gain_jitter_db": 0.4, "averages": 1_000},
    "wide_range": IMPAIRED | {"hops": 200, "sweeps": 10, "ripple_db": 5},
    "narrow_hops_with_drift": {"hops": 2, "bins": 4, "channel_bins": 1, "drift_db": 4, "averages": 500},
    "large_drift": {"drift_db": 8},
    "all_nearly_always_busy": {"duty_cycles": (0.95,), "sweeps": 300, "rolloff_db": 8},
    "mostly_always_busy": {"duty_cycles": (0, 1, 1), "hops": 12},
    "whole_hops_busy": {"channel_bins": 32, "rolloff_db": 8},
    "whole_log_busy_at_once": {"hops": 1, "channel_bins": 32, "duty_cycles": (0.6,), "snr_db": 5},
    "weak_bursts": IMPAIRED | {"averages": 1_000, "snr_db": -3, "duty_cycles": (0, 0, 0.1, 0.5)},
    "weak_steady": {"snr_db": 3, "averages": 1_000},
    "wide_bands": IMPAIRED | {"channel_bins": 8, "config": {"band_hz": 500e3}},
    "wide_bands_unaveraged": {"averages": 1, "channel_bins": 16, "snr_db": 10, "config": {"band_hz": 1e6}},
    "wide_bands_partly_filled": {"channel_bins": 1, "duty_cycles": (0, 0.1), "config": {"band_hz": 1e6}},
}


@pytest.mark.parametrize("name", SCENES)
def test_default_threshold_recovers_true_states(name):
    false_alarm_rate, miss_rate = np.mean([measure_error_rates(seed, **SCENES[name]) for seed in range(2)], axis=0)
    assert false_alarm_rate < 0.004
    assert miss_rate < 0.02


@pytest.mark.parametrize("averages", [1, 4, 300])
@pytest.mark.parametrize("pfa", [0.001, 0.05])
def test_false_alarm_rate_matches_pfa(averages, pfa):
    false_alarm_rate, _ = measure_error_rates(
        0, {"pfa": pfa}, sweeps=250, averages=averages, rolloff_db=6, duty_cycles=(0,)
    )
    trial_count = 250 * 6 * 32
    # The binomial band is taken about pfa +- 25%, since the threshold is itself an estimate.
    assert stats.binom.ppf(1e-4, trial_count, 0.75 * pfa) <= false_alarm_rate * trial_count
    assert false_alarm_rate * trial_count <= stats.binom.isf(1e-4, trial_count, 1.25 * pfa)


@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize("std_db", [0.3, 2])
@pytest.mark.parametrize("duty_cycles", [(0.95,) * 4, (0, 0.3, 0.99, 1), (0.5,)])
def test_band_table_with_normal_noise_in_db(duty_cycles, std_db, decimals):
    rng = np.random.default_rng(1)
    busy = rng.random((1_000, len(duty_cycles))) < duty_cycles
    offset_db = rng.uniform(-1.5, 1.5, len(duty_cycles))
    power_db = (rng.normal(-95, std_db, busy.shape) + offset_db + 20 * busy).round(decimals)
    decisions = occupancy(pd.DataFrame(power_db).add_prefix("channel")).waterfall.busy.values
    assert np.count_nonzero(decisions != busy) <= 2


def test_frequency_selection_keeps_the_floor_of_the_whole_log():
    power_db, _ = simulate_log(0, duty_cycles=(0,))
    power_db[:, 32:64] += 15
    result = occupancy(build_sweep_frame(power_db, 6), low_hz=402e6, high_hz=404e6)
    assert result.bands.occupancy.tolist() == [1] * 32


def test_isolated_dropouts_do_not_set_the_floor():
    power_db, busy = simulate_log(0)
    power_db[7] -= 25
    busy[7] = False
    assert np.mean(occupancy(build_sweep_frame(power_db, 6)).waterfall.busy.values != busy) < 0.002


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 2), (2, 1, 3), (3, 4, 1), (5, 3, 9)])
@pytest.mark.parametrize("gap", [None, np.nan, -np.inf])
def test_constant_log_is_idle_at_any_size(shape, gap):
    sweep_count, hop_count, bin_count = shape
    power_db = np.full((sweep_count, hop_count * bin_count), -70.25)
    if gap is not None and hop_count > 1:
        power_db[:, :bin_count] = gap
    result = occupancy(build_sweep_frame(power_db, hop_count))
    assert (result.waterfall.busy.values == np.where(np.isnan(power_db), -1, 0)).all()
    assert any("one level throughout" in note for note in result.guesses)
