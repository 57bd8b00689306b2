"""Rankings: the worst network, the constant decision, and imbalanced duty cycles."""

import numpy as np
import pandas as pd
import pytest

from crnsim import Result, Scenario, arena
from crnsim.reporting.latex import to_latex
from crnsim.results.answer import build_answer
from crnsim.results.ranking import rank_arms
from helpers import DATA, network, scenario, shared


def test_worst_network_and_constant_row_follow_from_traces():
    licensed_user = {"type": "markov", "duty_cycle": 0.7}
    result = scenario(rounds=300, replications=8, attacks=["ssdf"], defences=["and"], licensed_user=licensed_user).run()
    ranking = rank_arms(result)
    rows = {row.arm: row for row in ranking.rows}
    errors = (result.traces.decisions != result.traces.busy).mean("round")
    idle_fractions = 1 - result.traces.busy.values.mean(axis=1)
    assert ranking.metric == "global_error"
    assert rows["none"].worst_network == pytest.approx(float(errors.sel(arm="none").max()))
    assert rows["constant"].value == pytest.approx(idle_fractions.mean())
    assert rows["constant"].worst_network == pytest.approx(idle_fractions.max())
    assert [row.standing for row in ranking.rows] == ["best", "yardstick", ""]
    latex = to_latex("run", build_answer(result).table)
    assert "constant" in latex
    assert f"{rows['none'].worst_network:.4f}" in latex


def test_no_arm_is_best_when_attackers_are_a_majority():
    result = scenario(rounds=200, replications=8, network=network(1, 9), attacks=["ssdf"], defences=["or"]).run()
    assert {row.standing for row in rank_arms(result).rows} == {"yardstick", ""}


def test_imbalanced_duty_cycle_ranks_by_miss_plus_false_alarm():
    config = {"licensed_user": {"type": "markov", "duty_cycle": 0.02}, "network": network(3, 0, -12.0)}
    result = scenario(replications=8, fusion="or", defences=["and"], **config).run()
    errors = result.summary().query("metric == 'global_error'").set_index("arm").value
    ranking = rank_arms(result)
    assert errors["and"] < errors["none"]
    assert ranking.metric == "total_error"
    assert [(row.arm, row.standing) for row in ranking.rows] == [
        ("none", "best"),
        ("and", ""),
        ("constant", "yardstick"),
    ]


def test_powder_arm_with_mostly_false_alarms_is_not_best(tmp_path):
    pd.read_csv(shared("powder/rss.csv")).iloc[:, :8].to_csv(tmp_path / "six.csv", index=False)
    config = {"measurements": {"file": tmp_path / "six.csv"}, "network": {"malicious_users": 2}, "attacks": ["ssdf"]}
    ranking = rank_arms(Scenario(replications=10, defences=["coalition"], **config).run())
    assert ranking.metric == "total_error"
    assert not {"best", "tied"} & {row.standing for row in ranking.rows}


def test_arena_ranking_has_constant_row_and_worst_network(client):
    base = Scenario(rounds=100, replications=6)
    result = arena(base, detectors=["majority"], attacks=["flip", "random"], scheduler=client)
    ranking = result.ranking()
    summary = result.summary()
    network_errors = result.replications[(summary.arm == "majority") & (summary.metric == "global_error")]
    assert list(ranking.columns) == ["worst", "flip", "random", "worst_network", "harm"]
    assert ranking.worst_network["majority"] == pytest.approx(network_errors.max())
    assert ranking.index[-1] == build_answer(result).table.rows[-1][0] == "constant"


@pytest.mark.parametrize("name", ["result_v1.h5", "result_v2.h5"])
def test_constant_row_of_older_file_matches_its_busy_rounds(name):
    result = Result.load(DATA / name)
    busy_share = np.mean(result.traces.busy.values)
    (constant,) = [row for row in rank_arms(result).rows if row.arm == "constant"]
    assert constant.value == pytest.approx(min(busy_share, 1 - busy_share))
