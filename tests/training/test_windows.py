"""Training windows, threshold calibration, and training under the caller's torch settings."""

import numpy as np
import pytest
import torch

from crnsim import Attack, Defence, Detector, InputError, Scenario, dataset, report, sweep
from crnsim.base.progress import silent
from crnsim.training.windows import collect_training_data
from helpers import Trace, assert_rate, figure, network, scenario


class Late(Attack):
    memoryless = True

    def run(self, ctx):
        while True:
            sensed = yield ctx.sensed()
            ctx.report(sensed.bits ^ (sensed.rounds >= 100)[:, None])


@pytest.mark.parametrize("attack", [Late(), {"type": "ssdf", "start_round": 100}], ids=["in code", "by schedule"])
def test_windows_cover_whole_run_and_label_only_active_attackers(attack):
    experiment = scenario(rounds=200, network=network(14, 6, 10.0), channel={"fading": "none"}, attacks=[attack])
    windows = collect_training_data(experiment.replace({"training.windows": 400}), silent).training
    error_rates = (windows.reports.bits != windows.busy[..., None]).mean(axis=1)
    assert_rate(windows.attacking.any(axis=1), 0.5)
    assert (windows.attacking == (error_rates > 0.5)).all()
    assert figure(experiment.replace({"detectors": ["reputation"]}).run(), "attacker_auc", "reputation") == 1


def test_dataset_contains_channel_state(tmp_path):
    import pandas as pd

    config = {"network": network(3, 0, 20.0), "channel": {"fading": "none"}, "sensing": {"pfa": 1e-9}}
    rows = pd.read_csv(dataset(scenario(**config), tmp_path / "d.csv", windows=4))
    assert (rows.filter(like="busy_").to_numpy() == rows.filter(like="round_").to_numpy()).all()


def test_threshold_holds_false_positive_rate_without_attack():
    class ZScore(Detector):
        """A z-score of busy fractions, which is lower for honest users when attackers raise the variance."""

        def score(self, reports):
            busy_fractions = reports.bits.mean(axis=0)
            return (busy_fractions - busy_fractions.mean()) / (busy_fractions.std() + 1e-9)

    attacks = [{"type": "ssdf", "mode": "always_busy"}]
    threshold = scenario(attacks=attacks, detectors=[ZScore()]).run().users.threshold.item()
    unattacked = scenario(replications=20, detectors=[ZScore(accuse_above=threshold)]).run()
    assert figure(unattacked, "attacker_pfa", "ZScore") < 0.015


def test_absent_users_keep_flags_and_are_excluded_from_local_rates():
    stays = [{"user": user, "leave_round": 100} for user in range(20)] + [
        {"user": user, "join_round": 150} for user in range(20)
    ]
    config = {"rounds": 200, "attacks": ["ssdf"], "detectors": ["reputation"], "channel": {"fading": "none"}}
    result = scenario(network=network(17, 3, 10.0, churn={"stays": stays}), sensing={"pfa": 1e-9}, **config).run()
    assert (result.users.accused.isel(epoch=2) == result.users.malicious).all()
    result = scenario(network=network(20, churn={"mean_present_rounds": 5, "mean_absent_rounds": 5})).run()
    trace = Trace(result)
    assert figure(result, "local_pd") == pytest.approx(
        trace.said[trace.busy].sum() / (trace.reports[trace.busy] >= 0).sum()
    )


def test_random_phase_differs_between_networks():
    attack = {"type": "ssdf", "on_rounds": 10, "off_rounds": 30, "random_phase": True}
    traces = scenario(rounds=1, replications=400, attacks=[attack]).run().traces
    assert_rate(traces.attacking.any("user").values, 0.25)


def test_training_is_independent_of_grad_mode_and_default_dtype():
    detectors = [{"type": name, "training_epochs": 1} for name in ("gru_svm", "dnn")]
    experiment = scenario(
        rounds=50, attacks=["ssdf"], detectors=detectors, training={"windows": 20, "calibration_windows": 5}
    )
    expected = experiment.run().users.score
    torch.set_default_dtype(torch.float64)
    try:
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert np.array_equal(experiment.run().users.score, expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_cpu_training_does_not_initialise_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda *_: pytest.fail("CUDA was initialised"))
    detector = {"type": "dnn", "training_epochs": 1, "device": "cpu"}
    result = scenario(rounds=50, attacks=["ssdf"], detectors=[detector], training={"windows": 20}).run()
    assert np.isfinite(result.users.score).all()


def test_training_without_reports_raises_input_error():
    with pytest.raises(InputError, match="no honest user's report arrives"):
        Scenario(rounds=50, reporting={"loss": 1}, attacks=["ssdf"], detectors=["lstm"], training={"windows": 5}).run()


def test_report_renders_classifier_trained_on_one_class(tmp_path):
    detector = {"type": "logistic_regression", "task": "attack_type"}
    assert report(scenario(rounds=100, detectors=[detector], training={"windows": 9}).run(), tmp_path).is_file()


class ConstantDecision(Defence):
    """A defence that always declares the channel state of its first training round."""

    takes_blocks = True

    def fit(self, data):
        return {"busy": data.training.busy[0, 0]}

    def receive(self, reports):
        return np.full(len(reports), bool(self.learned["busy"]))


def test_per_replication_training_widens_interval():
    trained_once = scenario(rounds=100, replications=12, defences=[ConstantDecision()], training={"windows": 2})
    per_replication = trained_once.replace({"training.each_replication": True})
    assert figure(trained_once.run(), "global_pd", "ConstantDecision") in (0, 1)
    result = per_replication.run()
    assert 0 < figure(result, "global_pd", "ConstantDecision") < 1
    assert (
        figure(result, "global_pd", "ConstantDecision", "high") - figure(result, "global_pd", "ConstantDecision", "low")
        > 0.4
    )
    swept = sweep(per_replication, {"rounds": [100]}, workers=1)
    assert figure(swept, "global_pd", "ConstantDecision") == figure(result, "global_pd", "ConstantDecision")
