"""User-defined metrics: their values, intervals, storage and errors."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import crnsim
from crnsim import InputError, Metric, PluginError, Result, Scenario, sweep
from crnsim.base import metric as metric_module
from crnsim.metrics.built_in.base import BuiltInMetric
from crnsim.metrics.catalogue import get_built_in_metrics
from helpers import crnsim_process, figure

CONFIG = {"rounds": 230, "replications": 6, "attacks": [{"type": "ssdf", "probability": 0.8}], "references": ["oracle"]}
PLUGIN_SOURCE = """
import crnsim
class IdleCalls(crnsim.Metric, name="idle_calls"):
    label = "Rounds declared <idle>"
    def count(self, step):
        return (~step.decision).sum(axis=-1), step.truth.shape[-1]
"""


class MissesPerRound(Metric, name="misses_per_round"):
    label = "Misses per round of any state"

    def count(self, step):
        return (step.truth & ~step.decision).sum(axis=-1), step.truth.shape[-1]


class MeanReports(Metric, name="mean_reports"):
    def count(self, step):
        return step.reports_used.sum(axis=-1), step.truth.shape[-1]


class DecisionChanges(Metric, name="decision_changes"):
    """Has state that spans epochs."""

    _previous = None

    def count(self, step):
        previous = step.decision[:, :1] if self._previous is None else self._previous
        self._previous = step.decision[:, -1:]
        return np.diff(step.decision, prepend=previous).sum(axis=-1), step.truth.shape[-1]


class EpochsWithError(Metric, name="epochs_with_error"):
    """Is not a sum over rounds."""

    def count(self, step):
        return (step.truth != step.decision).any(axis=-1), 1


def get_estimates(result, metric):
    return result.summary().query("metric == @metric")[["value", "low", "high"]].to_numpy()


@pytest.mark.parametrize("changes", [{}, {"bands": 3, "sensing": {"bands_per_round": 2}}])
def test_rate_and_mean_equal_their_built_in_counterparts(changes):
    result = Scenario(**CONFIG, **changes, metrics=["misses_per_round", MeanReports]).run()
    np.testing.assert_allclose(get_estimates(result, "misses_per_round"), get_estimates(result, "interference"))
    sensed_count = 2 if changes else 1
    expected_reports = get_estimates(result, "reports_per_round") / sensed_count
    np.testing.assert_allclose(get_estimates(result, "mean_reports"), expected_reports)
    expected_comparison = result.compare("none", "oracle", "interference")
    pd.testing.assert_frame_equal(result.compare("none", "oracle", "misses_per_round"), expected_comparison)


def test_epoch_values_and_stateful_count_match_traces():
    result = Scenario(**CONFIG, metrics=[MissesPerRound(), DecisionChanges, MeanReports]).run()
    decisions = result.traces.decisions.sel(arm="none").values.astype(bool)
    misses = result.traces.busy.values.astype(bool) & ~decisions
    epochs = result.epochs.sel(arm="none")
    np.testing.assert_allclose(
        epochs.misses_per_round, [misses[:, start : start + 50].mean() for start in range(0, 230, 50)]
    )
    assert (epochs.misses_per_round_low <= epochs.misses_per_round).all()
    assert (epochs.misses_per_round < epochs.misses_per_round_high).all()
    assert (epochs.mean_reports == 20).all()
    assert figure(result, "decision_changes") == np.diff(decisions).sum() / decisions.size


def test_result_is_independent_of_block_and_batch_size():
    config = CONFIG | {"attacks": ["hit_and_run"], "detectors": ["reputation"], "epoch_rounds": 7}
    scenario = Scenario(**config, metrics=[DecisionChanges, EpochsWithError, MeanReports])
    expected = scenario.run()
    actual = scenario.run(block_rounds=3, batch_networks=4)
    pd.testing.assert_frame_equal(actual.summary(), expected.summary(), check_exact=True)
    assert actual.epochs.equals(expected.epochs)


def test_replayed_log_is_counted_once(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.random(800) < 0.5
    bits = truth[:, None] ^ (rng.random((800, 3)) < 0.25)
    pd.DataFrame(bits, columns=list("abc")).assign(truth=truth).astype(int).to_csv(tmp_path / "log.csv", index=False)
    config = {"measurements": {"file": tmp_path / "log.csv"}, "network": {"malicious_users": 0}, "fusion": "majority"}
    once, repeated = (
        get_estimates(Scenario(**config, replications=count, metrics=[MissesPerRound]).run(), "misses_per_round")[0]
        for count in (1, 20)
    )
    np.testing.assert_allclose(repeated, once)
    binomial = stats.binomtest(int((truth & (bits.sum(axis=1) < 2)).sum()), 800).proportion_ci()
    assert once[1] <= binomial.low + 1e-9 and binomial.high - 1e-9 <= once[2]


def test_precision_stops_on_user_metric():
    precision = {"metric": "misses_per_round", "half_width": 0.02}
    result = Scenario(**CONFIG, metrics=[MissesPerRound], precision=precision).run()
    _, low, high = get_estimates(result, "misses_per_round").T
    assert result.scenario["replications"] >= 50
    assert (high - low <= 0.04).all()


def test_sweep_on_workers_stores_metric_and_label(client, tmp_path):
    scenario = Scenario(**CONFIG, metrics=[MissesPerRound])
    result = sweep(scenario, {"sensing.pfa": [0.05, 0.1]}, scheduler=client)
    np.testing.assert_allclose(get_estimates(result, "misses_per_round"), get_estimates(result, "interference"))
    path = result.save(tmp_path / "sweep.h5")
    metric_module.user_metric_info.clear()
    axes = crnsim.plot(Result.load(path), y="misses_per_round").axes[0]
    assert axes.get_ylabel().split() == MissesPerRound.label.split()


def test_stored_result_shows_label_without_plugin(command, tmp_path):
    (tmp_path / "idle.py").write_text(PLUGIN_SOURCE)
    (tmp_path / "s.yaml").write_text("plugins: [idle.py]\nrounds: 100\nreplications: 3\nmetrics: [idle_calls]")
    assert command("run", "s.yaml", "--no-page").code == 0
    (tmp_path / "idle.py").unlink()
    assert crnsim_process("report", "results/s.h5", cwd=tmp_path).returncode == 0
    (page,) = tmp_path.rglob("*.html")
    assert "idle_calls: Rounds declared &lt;idle&gt;." in page.read_text()


@pytest.mark.parametrize(
    ("count_events", "message"),
    [
        (lambda step: 1 / 0, "raised ZeroDivisionError"),
        (lambda step: None, r"expected a tuple \(events, trials\)"),
        (lambda step: step.truth.sum(axis=-1), r"expected a tuple \(events, trials\)"),
        (lambda step: (step.truth, 1), r"events of shape \(2, 50\).*expected shape \(2,\)"),
        (lambda step: (step.truth.sum(), 1), r"events of shape \(\)"),
        (lambda step: (np.ones(2), np.ones(3)), r"trials of shape \(3,\)"),
        (lambda step: (-np.ones(2), 1), "events=-1 .*non-negative"),
        (lambda step: (np.ones(2), np.nan), "trials=NaN"),
        (lambda step: ("many", 1), "expected numbers"),
        (lambda step: step.truth.fill(True), "read-only"),
    ],
)
def test_invalid_count_raises_plugin_error(count_events, message):
    class Broken(Metric):
        def count(self, step):
            return count_events(step)

    with pytest.raises(PluginError, match=f"The metric 'Broken' .*{message}"):
        Scenario(rounds=50, replications=2, metrics=[Broken]).run()


@pytest.mark.parametrize("name", ["global_pd", "global_pd_low", "detections", "arm", "two words"])
def test_clashing_or_invalid_name_is_refused(name):
    with pytest.raises(PluginError, match=f"is named '{name}'"):

        class Clashing(MissesPerRound, name=name):
            pass


@pytest.mark.parametrize(
    ("metrics", "message"),
    [(["global_pd"], "built-in metric"), ([MeanReports, MeanReports], "second metric"), ([Metric], "lacks the method")],
)
def test_invalid_metrics_key_is_refused(metrics, message):
    with pytest.raises(InputError, match=message):
        Scenario(metrics=metrics)


def test_one_class_adds_a_built_in_metric():
    class IdleFraction(BuiltInMetric, name="idle_fraction"):
        def count(self, step):
            return (~step.truth).sum(axis=-1), step.truth.shape[-1]

    try:
        result = Scenario(**CONFIG, plot={"x": "global_pfa", "y": "idle_fraction"}).run()
    finally:
        metric_module.built_in_metrics.remove(IdleFraction)
    assert figure(result, "idle_fraction") == pytest.approx(1 - figure(result, "busy_share"))
    assert "idle_fraction_high" in result.epochs


def test_every_built_in_metric_has_a_section_and_an_explanation():
    for metric in get_built_in_metrics().values():
        assert metric.section != metric_module.USER_SECTION
        assert metric.explanation.endswith(".")
