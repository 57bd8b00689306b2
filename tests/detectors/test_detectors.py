"""The contract of every registered detector, and each algorithm against an independent computation."""

import functools

import numpy as np
import pytest
import torch
from scipy import special

from crnsim import (
    ClassificationTask,
    Detector,
    Examples,
    InputError,
    Model,
    PluginError,
    Scenario,
    estimate_latent,
    train,
)
from crnsim.base.progress import silent
from crnsim.metrics.roc import Roc
from crnsim.training.windows import collect_training_data
from crnsim_detectors import SklearnDetector, TorchDetector
from crnsim_detectors.neural.networks.layers import Convolutions
from crnsim_detectors.neural.networks.trainer import compute_mean_loss
from crnsim_detectors.statistical.outlier_factor import compute_outlier_factors
from helpers import figure, network, reports_of, scenario

DETECTOR_NAMES = [cls.type_name for cls in Detector.installed()]
LEARNERS = [name for name in DETECTOR_NAMES if Detector.build(name).learns]
FLIP_ATTACK = {"type": "ssdf", "probability": 0.8}


def build_quick_detector(name, /, **overrides):
    """Build a detector, with few training epochs if it is neural."""
    config = {"type": name}
    if "training_epochs" in Detector.find(name).model_fields:
        config |= {"training_epochs": 3, "batch_size": 16 if name == "set_net" else 64}
    return Detector.build(config | overrides)


def get_report_type(name):
    return "soft" if Detector.find(name).needs_soft_reports else "hard"


@functools.cache
def get_training_data(report_type):
    attack = {"type": "offset", "offset_db": 6} if report_type == "soft" else FLIP_ATTACK
    settings = {
        "network": network(8, 2, {"low": -10, "high": 0}),
        "sensing": {"reports": report_type},
        "training": {"windows": 200},
    }
    return collect_training_data(scenario(attacks=[attack], **settings), silent)


@functools.cache
def get_trained_detector(name):
    return (
        build_quick_detector(name).trained(get_training_data("hard"))
        if name in LEARNERS
        else build_quick_detector(name)
    )


@pytest.mark.parametrize("name", DETECTOR_NAMES)
class TestContract:
    def compute_scores(self, name, reports):
        return get_trained_detector(name).checked_assessment(reports).scores

    def test_detects_flipping_attackers(self, name):
        windows = get_training_data(get_report_type(name)).validation
        assert (
            Roc(self.compute_scores(name, windows.reports), windows.attacking, windows.honest).estimate_area().value
            > 0.9
        )

    def test_scores_are_nan_only_for_users_without_reports(self, name):
        windows = get_training_data(get_report_type(name)).validation.reports[:4]
        values = np.where(
            np.random.default_rng(0).random(windows.bits.shape) < 0.3,
            np.nan,
            windows.bits if windows.energies is None else windows.energies,
        )
        values[:, 7] = np.nan
        values[:, :, 2] = np.nan
        values[3] = np.nan
        scores = self.compute_scores(name, reports_of(values, soft=windows.energies is not None))
        assert (np.isnan(scores) == np.isnan(values).all(axis=1)).all()

    @pytest.mark.parametrize("users", [1, 10])
    def test_all_idle_window_gives_equal_scores(self, name, users):
        soft = get_report_type(name) == "soft"
        scores = self.compute_scores(name, reports_of(np.full((1, 50, users), float(soft)), soft=soft))
        assert scores == pytest.approx(np.full((1, users), scores[0, 0]), abs=1e-4)

    def test_scores_are_permutation_equivariant(self, name):
        windows = get_training_data(get_report_type(name)).validation.reports[:20]
        order = np.random.default_rng(1).permutation(10)
        shuffled = windows.mapped(
            lambda array: array[..., order], windows.network.mapped(lambda array: array[:, order])
        )
        assert self.compute_scores(name, shuffled) == pytest.approx(
            self.compute_scores(name, windows)[:, order], abs=2e-3
        )

    def test_scores_do_not_depend_on_batch(self, name):
        windows = get_training_data(get_report_type(name)).validation.reports[:5]
        assert get_trained_detector(name).score(windows[3]) == pytest.approx(
            self.compute_scores(name, windows)[3], abs=1e-4
        )

    def test_scores_survive_save_and_load(self, name, tmp_path):
        detector = get_trained_detector(name)
        windows = get_training_data(get_report_type(name)).validation.reports[:5]
        if name in LEARNERS:
            restored = Model.load(Model(detector, "hard", {}, {}).save(tmp_path / "model.h5")).detector
        else:
            restored = Detector.build(detector.model_dump())
        assert (restored.checked_assessment(windows).scores == self.compute_scores(name, windows)).all()


@pytest.mark.parametrize("snr_db", [[-5.0] * 12, [-5.0] * 9 + [-30.0] * 3], ids=["equal_snr", "three_shadowed"])
def test_attacker_pfa_stays_within_configured_rate(snr_db):
    detectors = [
        build_quick_detector(
            name, false_accusation_rate=0.05, **({"training_epochs": 1} if name in ("cnn", "lstm") else {})
        )
        for name in DETECTOR_NAMES
    ]
    settings = {"network": network(12, 0, snr_db), "sensing": {"reports": "soft"}, "training": {"windows": 40}}
    result = scenario(rounds=500, replications=20, detectors=detectors, **settings).run()
    for name in DETECTOR_NAMES:
        assert figure(result, "attacker_pfa", name, "low") <= 0.05
    assert figure(result, "attacker_pfa", "dawid_skene") > 0.015


def test_threshold_calibration_accounts_for_memory():
    settings = {"attacks": [{"type": "ssdf", "probability": 0.25}], "network": network(14, 6, -5.0), "replications": 10}
    result = scenario(
        detectors=["reputation", {"type": "reputation", "name": "with_memory", "memory": 0.8}], **settings
    ).run()
    assert figure(result, "attacker_pfa", "with_memory", "low") <= 0.01
    assert figure(result, "attacker_pd", "with_memory") > figure(result, "attacker_pd", "reputation") + 0.2


def test_reformed_user_is_readmitted_and_detection_time_counts_undetected_attackers():
    attacks = [
        {"type": "ssdf", "users": 2, "start_round": 100, "stop_round": 300},
        {"type": "ssdf", "users": 1, "probability": 1e-9},
    ]
    settings = {"network": network(17, 3, 10.0), "channel": {"fading": "none"}, "sensing": {"pfa": 1e-9}, "rounds": 500}
    result = scenario(attacks=attacks, detectors=["reputation"], **settings).run()
    assert result.users.accused.sum("user").values.ravel().tolist() == [0, 0, 2, 2, 2, 2, 0, 0, 0, 0]
    assert figure(result, "never_detected", "reputation") == pytest.approx(1 / 3)
    assert figure(result, "time_to_detection_s", "reputation") == pytest.approx((100 + 100 + 1_000) / 3)


def test_detector_weights_are_used_in_fusion():
    class WeightOneUser(Detector):
        def score(self, reports):
            return np.zeros(20)

        def weigh(self, reports):
            return np.where(np.arange(20) == 3, 100, 1)

    traces = scenario(detectors=[WeightOneUser()]).run().traces.isel(replication=0, round=slice(50, None))
    assert (traces.decisions.sel(arm="WeightOneUser") == traces.reports.isel(user=3)).all()


@pytest.mark.parametrize("steps", [1, 5, 50])
def test_channels_last_convolutions_match_torch_layers(steps):
    torch.manual_seed(0)
    encoder = Convolutions(steps, 3, ((6, 16), (5, 2), (4, 3)))
    inputs = torch.randn(9, steps, 3)
    torch.testing.assert_close(encoder(inputs), encoder.stack(inputs.transpose(1, 2)).flatten(1))


def test_svm_loss_matches_equation_10():
    detector = build_quick_detector("gru_svm", c=4)
    margins = torch.tensor([[2.0], [0.5], [0.5], [9.0]])
    labels = torch.tensor([1, 1, 0, -1])
    module = detector.network(type("Sizes", (), {"steps": 5, "features": 3, "outputs": 1}))
    expected = module[-1].weight.square().sum() / 2 + 4 * (0 + 0.5**2 + 1.5**2)
    torch.testing.assert_close(
        4 * 3 * (compute_mean_loss("l2_svm", margins, labels) + detector.compute_penalty(module, 3)), expected
    )


def test_dawid_skene_matches_reference_em():
    signs = get_training_data("hard").validation.reports[:3].signs * (
        np.random.default_rng(0).random((3, 50, 10)) < 0.9
    )
    latent = estimate_latent(signs, iterations=6, tolerance=0)
    for window, window_signs in enumerate(signs):
        busy_votes = window_signs > 0
        received = window_signs != 0
        busy = busy_votes.sum(axis=1) / received.sum(axis=1)
        for _ in range(6):
            pd, pfa = ((weights @ busy_votes + 1) / (weights @ received + 2) for weights in (busy, 1 - busy))
            evidence = busy_votes @ np.log(pd / pfa) + (window_signs < 0) @ np.log((1 - pd) / (1 - pfa))
            busy = special.expit(special.logit((busy.sum() + 1) / 52) + evidence)
        assert np.concatenate([latent.busy[window], latent.pd[window], latent.pfa[window]]) == pytest.approx(
            [*busy, *pd, *pfa], abs=1e-4
        )


def test_onion_peeling_top_score_matches_full_likelihood_ratio():
    window = get_training_data("hard").validation.reports[0]

    def compute_log_likelihood(attacker, to_busy=0, to_idle=0):
        rates = np.array([np.minimum(window.network.local_pd, 0.999), np.full(10, 0.1)])
        rates[:, attacker] += to_busy * (1 - rates[:, attacker]) - to_idle * rates[:, attacker]
        return np.log(np.where(window.bits, rates[:, None], 1 - rates[:, None]).prod(axis=2).mean(axis=0)).sum()

    flip_probabilities = [(0.6, 0), (0, 0.6), (0.25, 0.25), (0.7, 0.7)]
    log_ratios = [
        [
            compute_log_likelihood(user, *probabilities) - compute_log_likelihood(user)
            for probabilities in flip_probabilities
        ]
        for user in range(10)
    ]
    ratios = special.logsumexp(log_ratios, axis=1, b=1 / 4)
    assert build_quick_detector("onion_peeling").score(window)[ratios.argmax()] == pytest.approx(ratios.max(), rel=1e-4)


def test_reputation_scores_of_constant_dissenter():
    window = reports_of([[1, 1, 1, 0]] * 20)
    fading = (1 - 0.98**20) / 0.02
    assert build_quick_detector("reputation").score(window).tolist() == [0, 0, 0, 1]
    assert build_quick_detector("wsprt").score(window).tolist() == [-1, -1, -1, 1]
    assert build_quick_detector("beta_reputation").score(window) == pytest.approx(
        np.array([1, 1, 1, fading + 1]) / (fading + 2)
    )


def test_neighbour_distance_detects_copied_reports():
    bits = np.random.default_rng(3).random((400, 12)) < 0.1
    bits[:, 5] = bits[:, 2]
    assert set(build_quick_detector("neighbour_distance").score(reports_of(bits)).argsort()[-2:]) == {2, 5}


@pytest.mark.parametrize(("attacker_count", "detection_rate"), [(2, 0.94), (4, 0.64), (6, 0.13), (8, 0.003)])
def test_outlier_factor_masking_matches_published_rates(attacker_count, detection_rate):
    values = np.random.default_rng(4).standard_normal((4_000, 20)) + 6 * (np.arange(20) < attacker_count)
    assert (
        compute_outlier_factors(values, np.ones(values.shape, bool))[:, :attacker_count] > 3
    ).mean() == pytest.approx(detection_rate, abs=0.035)


@pytest.mark.parametrize("name", [name for name in LEARNERS if "task" in Detector.find(name).model_fields])
def test_learner_classifies_attack_types(name):
    spread = {"attacks": [None, {"type": "jamming", "target": "both"}, {"type": "pue"}]}
    settings = {
        "spread": spread,
        "sensing": {"reports": "soft"},
        "training": {"windows": 500},
        "epoch_rounds": 20,
        "rounds": 20,
    }
    options = {"batch_size": 16, "training_epochs": 6} if "batch_size" in Detector.find(name).model_fields else {}
    result = scenario(
        replications=60, detectors=[build_quick_detector(name, task="attack_type", **options)], **settings
    ).run()
    classes = result.attack_types
    assert figure(result, "attack_type_accuracy", name) == (classes.verdict == classes.truth).mean() > 0.7
    assert np.trace(result.training.confusion.sel(part="test")[0]) == (classes.verdict == classes.truth).sum()
    assert np.isnan(figure(result, "byzantine_recall", name))


def test_user_defined_sklearn_and_torch_detectors_train():
    class Forest(SklearnDetector):
        def estimator(self):
            from sklearn.ensemble import RandomForestClassifier

            return RandomForestClassifier(10)

    class Linear(TorchDetector):
        def network(self, sizes):
            return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(sizes.steps * sizes.features, sizes.outputs))

    detectors = [
        Forest(),
        Linear(),
        build_quick_detector("gru_svm", input="stacked", name="stacked"),
        build_quick_detector("lstm", layers=2, preprocessing="bins"),
    ]
    experiment = scenario(
        rounds=500, attacks=[FLIP_ATTACK], detectors=detectors, training={"windows": 50, "calibration_windows": 20}
    )
    result = experiment.run()
    assert all(figure(result, "attacker_auc", arm) > 0.9 for arm in ("Forest", "Linear", "lstm"))
    assert result.users.equals(experiment.run().users)


def test_saved_model_reproduces_in_run_training(tmp_path):
    settings = {"attacks": [FLIP_ATTACK], "training": {"windows": 40, "calibration_windows": 30}, "rounds": 300}
    experiment = scenario(detectors=[build_quick_detector("dnn")], **settings)
    train(experiment, out=tmp_path / "model.h5")
    saved = experiment.replace({"detectors": [{"model": tmp_path / "model.h5"}]})
    assert saved.run().summary().equals(experiment.run().summary())
    assert Scenario(**saved.to_resolved_dict()).run().users.equals(saved.run().users)
    for changes, message in (
        ({"sensing.reports": "soft"}, "trained on hard reports, but this scenario has soft"),
        ({"epoch_rounds": 30}, "trained on epochs of 50 rounds"),
        ({"detectors.0.widths": [5]}, "widths differs from what the model"),
    ):
        with pytest.raises(InputError, match=message):
            saved.replace(changes)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_device_without_gpu_is_rejected():
    with pytest.raises(InputError, match="finds no CUDA GPU"):
        build_quick_detector("lstm", device="cuda").trained(get_training_data("hard"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", ["gru_svm", "lstm", "set_net"])
def test_gpu_training_detects_attackers(name):
    windows = get_training_data("hard").validation
    scores = (
        build_quick_detector(name, device="cuda")
        .trained(get_training_data("hard"))
        .checked_assessment(windows.reports)
        .scores
    )
    assert Roc(scores, windows.attacking, windows.honest).estimate_area().value > 0.9


@pytest.mark.parametrize(
    ("score_reports", "message"),
    [
        (lambda reports: 1 / 0, "raised ZeroDivisionError at .*test_detectors.py"),
        (lambda reports: reports.bits.mean(axis=1), r"shape \(50,\), but the shape must be \(20,\)"),
        (lambda reports: np.full(20, np.nan), "NaN"),
        (lambda reports: None, "array of numbers"),
    ],
)
def test_faulty_detector_is_reported_before_training(score_reports, message):
    class Faulty(Detector, name="faulty"):
        def score(self, reports):
            return score_reports(reports)

    stages = []
    with pytest.raises(PluginError, match=f"detector 'faulty'.*{message}"):
        scenario(detectors=["gru_svm", "faulty"], training={"calibration_windows": 3}).run(
            progress=lambda stage, *_: stages.append(stage)
        )
    assert not stages


def test_knn_matches_sklearn_labels_and_meets_low_pfa():
    from sklearn.neighbors import KNeighborsClassifier

    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    inputs = (rng.normal(size=(400, 4, 1)) + labels[:, None, None]).astype(np.float32)
    examples = Examples(inputs[:300], labels[:300])
    knn = Detector.build("knn")
    margins = knn.having(knn.learn(ClassificationTask(examples, examples, 2, 0, lambda *_: None))).predict(
        inputs[300:]
    )[:, 0]
    expected_labels = KNeighborsClassifier(3).fit(inputs[:300, :, 0], labels[:300]).predict(inputs[300:, :, 0])
    assert ((margins > 0) == expected_labels).all()

    attacks = [{"type": "ssdf", "probability": 0.5}]
    result = scenario(rounds=500, replications=10, attacks=attacks, detectors=["knn"], training={"windows": 200}).run()
    assert figure(result, "attacker_pfa", "knn", "low") <= 0.01 < figure(result, "attacker_pd", "knn", "low")
