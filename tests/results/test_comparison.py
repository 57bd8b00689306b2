"""Paired comparison, against scipy and against its stated level."""

import json

import numpy as np
import pytest
from scipy import stats

from crnsim import Fusion, InputError, Result, Scenario, sweep
from crnsim.results.answer import build_answer
from crnsim.results.comparison import compare_pairs
from helpers import DATA, crnsim_process, network, scenario


class FirstThree(Fusion):
    takes_blocks = True

    def decide(self, reports, weights):
        return reports.bits[:, :3].sum(axis=1) > 1


class LastThree(Fusion):
    takes_blocks = True

    def decide(self, reports, weights):
        return reports.bits[:, -3:].sum(axis=1) > 1


def compute_exact_p_value(differences):
    return stats.permutation_test((differences,), np.mean, permutation_type="samples", n_resamples=np.inf).pvalue


def test_p_value_matches_exact_permutation_test_on_network_errors():
    result = scenario(rounds=200, replications=8, attacks=["ssdf"], defences=[FirstThree(), LastThree()]).run()
    errors = (result.traces.decisions != result.traces.busy).mean("round")
    differences = (errors.sel(arm="FirstThree") - errors.sel(arm="LastThree")).values
    (row,) = result.compare("FirstThree", "LastThree").itertuples()
    assert row.difference == pytest.approx(differences.mean())
    assert row.p_value == pytest.approx(compute_exact_p_value(differences))


@pytest.mark.parametrize("unit_count", [40, 1_000])
def test_monte_carlo_p_value_matches_sign_test_on_equal_magnitudes(unit_count):
    positive_count = unit_count // 2 + round(0.8 * unit_count**0.5)
    differences = np.random.default_rng(0).permutation(np.where(np.arange(unit_count) < positive_count, 1.0, -1.0))
    p_value = compare_pairs(differences[None])[0, 3]
    # Past 128 units the test conditions on group sums, whose spread differs by about 6% from its expectation.
    tolerance = 0.01 if unit_count <= 128 else 0.06
    assert p_value == pytest.approx(stats.binomtest(positive_count, unit_count).pvalue, abs=tolerance)


@pytest.mark.parametrize("unit_count", [7, 12, 50])
def test_interval_covers_skewed_mean_and_excludes_zero_exactly_when_significant(unit_count):
    rng = np.random.default_rng(1)
    true_means = rng.uniform(-1, 1, 400)
    samples = rng.exponential(size=(400, 1, unit_count)) - 1 + true_means[:, None, None]
    _, low, high, p_value = np.concatenate([compare_pairs(sample) for sample in samples]).T
    assert ((p_value < 0.05) == ((low > 0) | (high < 0))).all()
    assert ((low <= true_means) & (true_means <= high)).sum() >= stats.binom.ppf(1e-3, 400, 0.93)


def test_false_positive_rate_of_equal_arms_matches_level():
    keys = {"network": network(6, 0, {"low": -10, "high": 0}), "defences": [FirstThree(), LastThree()]}
    base = scenario(rounds=200, replications=8, log={"traces": False}, **keys)
    p_values = [base.replace({"seed": seed}).run().compare("FirstThree", "LastThree").p_value[0] for seed in range(300)]
    low, high = stats.binom.interval(0.999, 300, 0.05)
    assert low <= np.sum(np.array(p_values) < 0.05) <= high


def test_multiple_comparisons_control_family_wise_error_rate():
    tests = np.array([compare_pairs(sample) for sample in np.random.default_rng(0).normal(size=(600, 5, 11))])
    low, high = stats.binom.interval(0.999, 600, 1 - (1 - 0.01) ** 5)
    assert low <= (tests[..., 3] < 0.05).any(axis=1).sum() <= high
    assert low <= (tests[..., 1] * tests[..., 2] > 0).any(axis=1).sum() <= high


def test_p_value_of_constant_differences_depends_on_signs_only():
    assert compare_pairs(np.zeros((1, 8)))[0].tolist() == [0, 0, 0, 1]
    assert compare_pairs(np.ones((1, 5)))[0].tolist() == [1, -np.inf, np.inf, 1 / 16]


def test_compare_separates_arms_with_overlapping_intervals():
    keys = {"attacks": [{"type": "ssdf", "probability": 0.8}], "detectors": ["dawid_skene", "reputation"]}
    result = scenario(seed=1, rounds=5_000, replications=10, **keys).run()
    errors = result.summary().query("metric == 'global_error'").set_index("arm")
    assert errors.high["dawid_skene"] > errors.low["reputation"]
    assert result.compare("dawid_skene", "reputation").high[0] < 0
    assert [row[::2][:2] for row in build_answer(result).table.rows] == [
        ["dawid_skene", "best"],
        ["reputation", ""],
        ["none", ""],
        ["constant", "yardstick"],
    ]


def test_stored_sweep_comparison_matches_individual_runs(tmp_path):
    base = Scenario(rounds=300, replications=7, attacks=["ssdf"])
    path = sweep(base, {"sensing.pfa": [0.05, 0.2]}, workers=1).save(tmp_path / "sweep.h5")
    rows = json.loads(crnsim_process("compare", path, "none", "oracle", "--json", cwd=tmp_path).stdout)
    for row, pfa in zip(rows, (0.05, 0.2), strict=True):
        (alone,) = base.replace({"sensing.pfa": pfa}).run().compare("none", "oracle").to_dict("records")
        assert row == pytest.approx(alone | {"sensing.pfa": pfa})
    assert len(Result.load(path).compare()) == 6
    assert Result.load(path).compare(b="none").arm.tolist() == ["clean", "oracle"] * 2


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, ("none", "orakle"), "'orakle' has no simulated global_error.*oracle"),
        ({}, ("none", "oracle", "error"), "no metric 'error'"),
        ({}, ("none", "none"), "two different arms"),
        ({"replications": 1}, (), "Raise `replications`"),
    ],
)
def test_invalid_comparison_raises_input_error(changes, arguments, message):
    with pytest.raises(InputError, match=message):
        Scenario(rounds=50, attacks=["ssdf"]).replace(changes).run().compare(*arguments)


def test_format_1_result_reports_missing_comparison_data():
    with pytest.raises(InputError, match="no values for each replication"):
        Result.load(DATA / "sweep_v1.h5").compare()


def test_list_of_arms_raises_input_error():
    with pytest.raises(InputError, match="takes one arm's name"):
        Scenario(rounds=50).run().compare("none", ["oracle", "clean"])
