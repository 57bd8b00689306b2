"""A log's rounds count as evidence once, however often they are replayed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from crnsim import CrnsimWarning, InputError, Result, Scenario, sweep
from crnsim.results.ranking import rank_arms
from helpers import figure

TRUTH = np.arange(1_000) // 10 % 2


def build_replay(path, bits, truth=TRUTH, **config):
    pd.DataFrame(bits, columns=list("abcde")).assign(truth=truth).to_csv(path, index=False)
    return Scenario(**{"measurements": {"file": path}, "defences": ["or", "majority"], "references": []} | config)


def build_reports(wrong_rounds, truth=TRUTH):
    """Build perfect reports, except that the first receiver says busy in `wrong_rounds`."""
    bits = np.repeat(truth[:, None], 5, axis=1)
    bits[wrong_rounds, 0] = 1
    return bits


@pytest.mark.parametrize("wrong_rounds", [[0], slice(0, 120)], ids=["one_round", "one_burst"])
def test_one_episode_is_not_significant_at_any_replication_count(wrong_rounds, tmp_path):
    replay = build_replay(tmp_path / "log.csv", build_reports(wrong_rounds))
    once = replay.replace({"replications": 1}).run()
    often = Result.load(replay.replace({"replications": 40}).run().save(tmp_path / "run.h5"))
    pd.testing.assert_frame_equal(once.compare("or", "majority"), often.compare("or", "majority"))
    assert often.compare("or", "majority").p_value[0] >= 0.5
    assert figure(often, "global_error", "or", "high") == pytest.approx(figure(once, "global_error", "or", "high"))
    assert {row.arm: row.standing for row in rank_arms(often).rows}["or"] == "tied"


def test_difference_throughout_the_log_is_significant(tmp_path):
    result = build_replay(tmp_path / "log.csv", build_reports(slice(0, None, 20)), replications=2).run()
    (row,) = result.compare("or", "majority").itertuples()
    assert row.p_value < 1e-3
    assert row.low <= 0.05 + 1e-12 <= row.high + 2e-12


def test_single_idle_round_is_one_unit_of_evidence_for_rates_of_idle_rounds(tmp_path):
    truth = (np.arange(500) > 0).astype(int)
    result = build_replay(tmp_path / "log.csv", build_reports([0], truth), truth, replications=8).run()
    for metric in ("global_pfa", "total_error"):
        assert result.compare("or", "majority", metric).p_value[0] == 1


def test_replay_stored_without_blocks_is_compared_by_its_epochs(tmp_path):
    result = build_replay(tmp_path / "log.csv", build_reports([0]), replications=20).run()
    groups = {name: group for name, group in result.groups.items() if name != "blocks"}
    stored = Result.load(Result(result.about, groups).save(tmp_path / "run.h5"))
    (row,) = stored.compare("or", "majority").itertuples()
    assert (row.difference, row.p_value) == pytest.approx((0.001, 1))


def test_sweep_of_log_counts_it_once(client, tmp_path):
    replay = build_replay(tmp_path / "log.csv", build_reports([0]))
    path = sweep(replay, {"replications": [8, 30]}, scheduler=client).save(tmp_path / "sweep.h5")
    assert Result.load(path).compare("or", "majority").p_value.tolist() == [1, 1]


def test_interval_covers_error_rate_of_serially_correlated_logs(tmp_path):
    rng = np.random.default_rng(0)
    covered_count = 0
    for index in range(40):
        bits = build_reports(np.repeat(rng.random(50) < 0.3, 20))
        result = build_replay(tmp_path / f"{index}.csv", bits, replications=2, defences=["or"]).run()
        covered_count += figure(result, "global_pfa", "or", "low") <= 0.3 <= figure(result, "global_pfa", "or", "high")
    assert covered_count >= stats.binom.ppf(1e-3, 40, 0.95)


def test_accusation_rate_interval_does_not_shrink_with_replications(tmp_path):
    bits = TRUTH[:, None] ^ (np.random.default_rng(1).random((1_000, 5)) < 0.1)
    replay = build_replay(tmp_path / "log.csv", bits, defences=["coalition"])
    few, many = (replay.replace({"replications": count}).run() for count in (2, 20))
    expected = figure(few, "attacker_pfa", "coalition", "high")
    assert figure(many, "attacker_pfa", "coalition", "high") == pytest.approx(expected)


def test_precision_stops_when_log_length_limits_the_width(tmp_path):
    replay = build_replay(tmp_path / "log.csv", build_reports([0]), precision={"half_width": 1e-4})
    with pytest.warns(CrnsimWarning, match="Record a longer log"):
        result = replay.run()
    assert result.scenario["replications"] == 50
    with pytest.raises(InputError, match="replays the same log"):
        result.summary("distribution_free")
