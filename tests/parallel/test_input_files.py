"""Every file that a scenario names is in the cache key and is sent to workers."""

import shutil

import pytest

from crnsim import Detector, File, Scenario, arena, redteam, sweep, tune

pytestmark = pytest.mark.filterwarnings("ignore:The detector .* will accuse nobody")

EMULATOR = "{type: pue, position_m: [0, 900], movement: {type: track, file: track.csv}}"
BASE = "rounds: 100\nreplications: 2\nreferences: []\nnetwork: {geometry: {}}\n"
TRAINING = (
    "attacks: [ssdf]\ndetectors: [naive_bayes]\ntraining: {windows: 8, validation_windows: 4, calibration_windows: 5, "
)
SCENARIOS = {
    "attacks": f"attacks: [{EMULATOR}]",
    "spread": f"spread: {{attacks: [{EMULATOR}]}}",
    "training_set": TRAINING + f"set: {{attacks: [ssdf, {EMULATOR}]}}}}",
    "training_spread": TRAINING + f"spread: {{attacks: [ssdf, {EMULATOR}]}}}}",
    "training_scenario": TRAINING + "scenario: training.yaml}",
    "each_replication_set": TRAINING + f"each_replication: true, set: {{attacks: [ssdf, {EMULATOR}]}}}}",
    "each_replication_scenario": TRAINING + "each_replication: true, scenario: training.yaml}",
}


def write_inputs(directory, config_text, x_m):
    directory.mkdir(exist_ok=True)
    (directory / "track.csv").write_text(f"time_s,x_m,y_m\n0,0,900\n1,{x_m},0\n100,{x_m},5\n")
    (directory / "training.yaml").write_text(f"{BASE}attacks: [ssdf, {EMULATOR}]")
    (directory / "scenario.yaml").write_text(BASE + config_text)
    return directory / "scenario.yaml"


@pytest.mark.parametrize("config_text", SCENARIOS.values(), ids=SCENARIOS)
def test_sweep_reruns_after_file_edit_and_workers_read_only_their_copies(config_text, client, tmp_path):
    inputs = tmp_path / "inputs"

    def run_sweep(x_m):
        """Return the summary and whether the point ran. The inputs are deleted before any task is submitted."""
        path = write_inputs(inputs, config_text, x_m)

        def delete_inputs(*_):
            shutil.rmtree(inputs, ignore_errors=True)

        result = sweep(path, {"seed": [1]}, scheduler=client, out=tmp_path / "out", progress=delete_inputs)
        return result.summary().drop(columns="seed"), not inputs.exists()

    assert [run_sweep(-9000)[1], run_sweep(-9000)[1]] == [True, False]
    summary, has_run = run_sweep(-90)
    assert has_run
    assert summary.equals(Scenario.load(write_inputs(inputs, config_text, -90), {"seed": 1}).run().summary())


@pytest.mark.parametrize(
    ("run_study", "options"),
    [(arena, {"detectors": ["naive_bayes"], "attacks": ["flip"]}), (redteam, {"trials": 1}), (tune, {"trials": 1})],
)
def test_study_reruns_after_edit_of_a_training_file(run_study, options, client, tmp_path):
    config_text = SCENARIOS["training_spread"]
    if run_study is tune:
        config_text = config_text.replace("naive_bayes", "elm") + "\ntuning: {space: {hidden: [4]}}"

    def has_run_tasks(x_m):
        labels = []
        path = write_inputs(tmp_path, config_text, x_m)
        run_study(
            path, scheduler=client, out=tmp_path / "out", progress=lambda *step: labels.append(step[0]), **options
        )
        return not {"Points", "Trials"}.isdisjoint(labels)

    assert [has_run_tasks(x_m) for x_m in (-9000, -9000, -90)] == [True, False, True]


def test_file_among_search_choices_is_in_the_cache_key(client, tmp_path):
    class SignedMean(Detector):
        file: File

        def score(self, reports):
            return float(self.file.read_text()) * reports.bits.mean(axis=0)

    default_file = tmp_path / "default.txt"
    default_file.write_text("0")
    choice_file = tmp_path / "sign.txt"

    def compute_objective(sign):
        choice_file.write_text(sign)
        scenario = Scenario(
            rounds=100,
            replications=2,
            attacks=[{"type": "ssdf", "mode": "always_busy"}],
            detectors=[SignedMean(file=default_file)],
            training={"windows": 5, "validation_windows": 5, "calibration_windows": 5},
            tuning={"space": {"file": [str(choice_file)]}},
        )
        return tune(scenario, trials=1, scheduler=client, out=tmp_path / "out").history.objective[0]

    assert compute_objective("1") == 0
    assert compute_objective("-1") == 0.5
