"""The contents of a result, in memory and on disk."""

import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn import metrics

from crnsim import InputError, Model, Result, Scenario, dataset
from crnsim.metrics.roc import Roc
from helpers import DATA, figure, scenario


@pytest.fixture(scope="module")
def result():
    config = {
        "attacks": [{"type": "ssdf", "probability": 0.3}],
        "sensing": {"reports": "soft"},
        "references": ["clean", "oracle"],
    }
    detectors = ["reputation", {"type": "dnn", "training_epochs": 2}, {"type": "knn", "task": "attack_type"}]
    return scenario(
        rounds=230, replications=3, detectors=detectors, training={"windows": 30, "calibration_windows": 20}, **config
    ).run()


def test_result_round_trips_through_file_and_opens_in_xarray(result, tmp_path):
    path = result.save(tmp_path / "result.h5")
    loaded = Result.load(Result.load(path).save(tmp_path / "copy.h5"))
    assert (loaded.about, loaded.seed) == (result.about, 1)
    pd.testing.assert_frame_equal(loaded.summary(), result.summary())
    with xr.open_datatree(path) as tree:
        assert tree.attrs["format_version"] == 2
        assert tree["epochs"].global_pd.dims == ("arm", "epoch")
        for name in ("epochs", "users", "training", "attack_types", "traces"):
            assert getattr(loaded, name).equals(getattr(result, name))
            assert tree[name].to_dataset().equals(getattr(result, name))


def test_epoch_metrics_match_traces(result):
    traces = result.traces.load()
    epochs = result.epochs
    for epoch in range(5):
        rounds = traces.isel(round=slice(50 * epoch, 50 * epoch + 50))
        assert (epochs.detections.isel(epoch=epoch) == (rounds.decisions & rounds.busy).sum("round")).all()
        expected = (rounds.decisions & ~rounds.busy).sum(["round", "replication"]) / (~rounds.busy).sum()
        assert (epochs.global_pfa.isel(epoch=epoch) == expected).all()
    assert figure(result, "global_error") == (traces.decisions.sel(arm="none") != traces.busy).mean()
    assert result.users.score.isel(epoch=4).isnull().all()


def test_detector_metrics_match_scikit_learn(result):
    users = result.users.sel(detector="dnn").isel(epoch=slice(4))
    truth = users.attacking.values.ravel()
    scores = users.score.values.ravel()
    assert figure(result, "attacker_pd", "dnn") == metrics.recall_score(truth, scores > float(users.threshold))
    test = result.classification().set_index(["arm", "part"]).loc["dnn", "test"]
    for name in ("accuracy", "precision", "recall", "f1"):
        assert (
            figure(result, f"test_{name}", "dnn")
            == test[name]
            == pytest.approx(getattr(metrics, f"{name}_score")(truth, scores > 0))
        )


def test_roc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    truth = rng.random((6, 200)) < 0.3
    scores = np.round(truth + rng.standard_normal(truth.shape))
    roc = Roc(scores, truth, ~truth)
    pfa, pd_, _ = metrics.roc_curve(truth.ravel(), scores.ravel())
    assert roc.estimate_area().value == pytest.approx(metrics.roc_auc_score(truth.ravel(), scores.ravel()))
    assert roc.estimate_min_error().value == pytest.approx(((1 - pd_ + pfa) / 2).min())


def test_auc_intervals_cover_true_value():
    rng = np.random.default_rng(1)
    truth = np.tile(np.arange(60) < 20, (15, 1))
    areas = [
        Roc(truth * rng.normal(1, 0.5, (15, 1)) + rng.standard_normal(truth.shape), truth, ~truth).estimate_area()
        for _ in range(400)
    ]
    assert sum(low <= 0.7475 <= high for _, low, high, _ in areas) >= 362  # Phi(1 / sqrt(2.25)); the band is binomial.


def test_stored_scenario_reproduces_summary(result, tmp_path):
    loaded = Result.load(result.save(tmp_path / "result.h5"))
    pd.testing.assert_frame_equal(Scenario(**loaded.scenario).run().summary(), result.summary(), check_exact=True)


def test_loading_result_executes_no_plugin(command, tmp_path):
    plugin = """
import crnsim
open("ran", "a").write("x")
class Flat(crnsim.Fading, name="flat"):
    def gains(self, rng, shape):
        return rng.random(shape)
"""
    (tmp_path / "plugin.py").write_text(plugin)
    (tmp_path / "s.yaml").write_text("plugins: [plugin.py]\nrounds: 50\nchannel: {fading: flat}")
    assert command("run", "s.yaml", "--no-page").code == 0
    (tmp_path / "plugin.py").write_text(plugin + "\n")
    assert command("report", "results/s.h5").code == 0
    assert (tmp_path / "ran").read_text() == "x"


def test_format_1_files_load_completely():
    stored = Result.load(DATA / "result_v1.h5")
    assert set(stored.groups) == {"summary", "epochs", "users", "sensing_roc", "training"}
    assert figure(stored, "global_error") == (stored.traces.decisions.sel(arm="none") != stored.traces.busy).mean()
    rerun = Scenario(**stored.scenario).run()
    assert rerun.traces.drop_vars("decisions").equals(stored.traces.drop_vars("decisions"))
    model = Model.load(DATA / "model_v1.h5")
    replayed = Scenario(**stored.scenario).replace({"detectors": [model]}).run()
    np.testing.assert_allclose(replayed.users.score[0], stored.users.score.sel(detector="gru_svm"), atol=1e-4)
    assert model.summary().set_index("metric").value["attacker_auc"] == figure(stored, "attacker_auc", "gru_svm")


@pytest.mark.parametrize(("name", "load"), [("result_v1.h5", Result.load), ("model_v1.h5", Model.load)])
def test_truncated_wrong_kind_or_newer_file_raises_input_error(name, load, tmp_path):
    content = (DATA / name).read_bytes()
    path = tmp_path / "file.h5"
    for size in (0, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="damaged, cut short"):
            load(path)
    path.write_bytes(content)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match=r"format version 3.*Upgrade crnsim"):
        load(path)
    with pytest.raises(InputError, match=", not a "):
        load(DATA / ("model_v1.h5" if name.startswith("result") else "result_v1.h5"))


def test_model_with_corrupted_weight_is_refused(tmp_path):
    content = bytearray((DATA / "model_v1.h5").read_bytes())
    weights = Model.load(DATA / "model_v1.h5").detector.learned["weights.0.weights"]
    content[content.index(weights.tobytes()) + 5] ^= 0x40
    (tmp_path / "model.h5").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        Model.load(tmp_path / "model.h5")


def test_dataset_hdf5_matches_csv(tmp_path):
    experiment = scenario(attacks=["ssdf"], reporting={"loss": 0.1}, training={"validation_windows": 3})
    rows = pd.read_csv(dataset(experiment, tmp_path / "d.csv", windows=7))
    with xr.open_datatree(dataset(experiment, tmp_path / "d.h5", windows=7)) as tree:
        for part, windows in (("training", 7), ("validation", 3), ("test", 3)):
            part_rows = rows[rows.part == part]
            assert (
                part_rows.filter(like="round_").fillna(-1).to_numpy().reshape(windows, 20, 50)
                == tree[part].reports.values.swapaxes(1, 2)
            ).all()
            assert (part_rows.attacking == tree[part].attacking.values.ravel()).all()
            assert part_rows.attacking.sum() == 6 * windows


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's peak memory")
@pytest.mark.parametrize(("users", "rounds", "traces"), [(50, 2_000_000, False), (10_000, 4_000, True)])
def test_large_run_has_bounded_memory_and_does_not_import_torch(users, rounds, traces, tmp_path):
    program = f"""
import sys, crnsim
network = {{"secondary_users": {users} - 10, "malicious_users": 10}}
config = {{"attacks": ["ssdf"], "detectors": ["reputation"], "log": {{"traces": {traces}}}}}
crnsim.Scenario(rounds={rounds}, replications=1, network=network, **config).run().save("r.h5")
print("torch" in sys.modules, [line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line][0])
"""
    has_torch, peak_kb = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    ).stdout.split()
    assert has_torch == "False"
    assert int(peak_kb) < 500_000


def test_format_2_files_load_completely():
    result = Result.load(DATA / "result_v2.h5")
    grid = Result.load(DATA / "sweep_v2.h5")
    assert result.traces.decisions.shape == (2, 100, 5)
    error_rates = (result.traces.decisions != result.traces.busy).mean(["replication", "round"])
    assert result.compare("none", "wsprt").difference[0] == pytest.approx(
        error_rates.sel(arm="none") - error_rates.sel(arm="wsprt")
    )
    assert result.roc("wsprt").global_pd.iloc[-1] == 1
    assert grid.compare("none", "oracle")["sensing.pfa"].tolist() == [0.05, 0.1]
    assert Model.load(DATA / "model_v2.h5").detector.type_name == "gru_svm_fusion"


def test_script_with_open_traces_exits_cleanly():
    script = (
        "import crnsim\n"
        "class Custom(crnsim.Detector):\n"
        "    def score(self, reports): return traces\n"
        "crnsim.Detector.retained = Custom\n"
        "traces = crnsim.Scenario(rounds=50, log={'traces': True}).run().traces.busy\n"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
