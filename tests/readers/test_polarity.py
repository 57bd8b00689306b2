"""Logs whose readings fall when the band is busy."""

import numpy as np
import pandas as pd
import pytest

import crnsim
from crnsim.base.errors import InputError

TRUTH = np.arange(400) // 20 % 2


def make_powers(shifts_db, level=45.0, prefix="rx"):
    powers = np.random.default_rng(0).normal(level + np.outer(TRUTH, shifts_db), 1)
    return pd.DataFrame(powers).add_prefix(prefix).assign(truth=TRUTH)


def make_bits(is_inverted):
    errors = np.random.default_rng(0).random((len(TRUTH), len(is_inverted))) < 0.05
    return pd.DataFrame(TRUTH[:, None] ^ errors ^ np.array(is_inverted)).add_prefix("rx").assign(truth=TRUTH)


def get_malicious_mask(result):
    return (result.users.verdict == "malicious").tolist()


@pytest.mark.parametrize(
    ("shifts_db", "level", "unit"), [([-6] * 6, 45, None), ([-6] * 6, -70, "db"), ([-6] * 4 + [0] * 2, 45, "linear")]
)
def test_falling_readings_are_inferred_and_printed(shifts_db, level, unit):
    result = crnsim.detect(make_powers(shifts_db, level), unit=unit)
    assert not any(get_malicious_mask(result))
    assert (result.decisions.busy != TRUTH).mean() < 0.02
    assert any("--busy-when" in guess for guess in result.guesses)
    # The 10% quantile of unit normal noise, on the file's scale; its standard error is 0.12.
    np.testing.assert_allclose(result.users.threshold, level - 1.28, atol=0.5)


@pytest.mark.parametrize("unit", ["db", "linear"])
def test_threshold_is_on_the_scale_of_the_file(unit):
    frame = make_powers([-3] * 5)
    result = crnsim.detect(frame, threshold=43.5, unit=unit)
    np.testing.assert_allclose(result.users.threshold, 43.5)
    np.testing.assert_allclose(result.users.pd, (frame[TRUTH == 1].iloc[:, :5] < 43.5).mean())


@pytest.mark.parametrize(("honest_shift_db", "level"), [(6, -90), (6, 45), (0, -90)])
def test_mirrored_majority_stays_malicious(honest_shift_db, level):
    result = crnsim.detect(make_powers([-6] * 5 + [honest_shift_db] * 2, level))
    assert get_malicious_mask(result) == [True] * 5 + [False] * 2


@pytest.mark.parametrize(("prefix", "busy_when"), [("cn0_", None), ("rx", "low")])
def test_attacker_among_falling_readings_is_found(prefix, busy_when):
    result = crnsim.detect(make_powers([-6] * 5 + [6], prefix=prefix), busy_when=busy_when)
    assert get_malicious_mask(result) == [False] * 5 + [True]


def test_bits_are_inverted_only_on_request():
    assert get_malicious_mask(crnsim.detect(make_bits([1] * 5 + [0]))) == [True] * 5 + [False]
    with pytest.raises(InputError, match="--busy-when low"):
        crnsim.detect(make_bits([1] * 5))
    assert not any(get_malicious_mask(crnsim.detect(make_bits([1] * 5), busy_when="low")))


@pytest.mark.parametrize("reports", ["hard", "soft"])
def test_replay_of_falling_readings_equals_replay_of_their_negatives(reports):
    falling = make_powers([-2] * 5)
    rising = (-falling).assign(truth=TRUTH)
    scenarios = (
        crnsim.Scenario(measurements={"file": frame, "unit": "db"}, sensing={"reports": reports}, replications=2)
        for frame in (falling, rising)
    )
    pd.testing.assert_frame_equal(*(scenario.run().summary() for scenario in scenarios))
