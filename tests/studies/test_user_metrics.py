"""The scenario key `metrics` in the commands, the studies and their cache."""

import json

import pytest

from crnsim import Scenario, arena, redteam, sweep, tune

METRIC_SOURCE = '''
from crnsim import Metric

class Errors(Metric, name="errors"):
    """The fraction of wrong decisions."""

    def count(self, step):
        return (step.truth != step.decision).sum(axis=-1), step.truth.shape[-1]
'''


@pytest.fixture
def scenario_file(tmp_path):
    (tmp_path / "errors.py").write_text(METRIC_SOURCE)
    config = {"plugins": ["errors.py"], "metrics": ["errors"], "rounds": 100, "replications": 2, "attacks": ["ssdf"]}
    (tmp_path / "scenario.yaml").write_text(json.dumps(config))
    return tmp_path / "scenario.yaml"


def get_metric_values(result, metric):
    summary = result.summary()
    return summary.value[summary.metric == metric].tolist()


def test_sweep_reports_user_metric_and_reruns_after_its_source_changes(scenario_file, client, tmp_path):
    result = sweep(scenario_file, {"seed": [1, 2]}, scheduler=client, out=tmp_path / "out")
    error_rates = get_metric_values(result, "global_error")
    assert get_metric_values(result, "errors") == pytest.approx(error_rates)

    (tmp_path / "errors.py").write_text(METRIC_SOURCE.replace("!=", "=="))
    result = sweep(scenario_file, {"seed": [1, 2]}, scheduler=client, out=tmp_path / "out")
    assert get_metric_values(result, "errors") == pytest.approx([1 - rate for rate in error_rates])


@pytest.mark.parametrize(
    ("run_study", "options"),
    [
        (arena, {"detectors": ["wsprt"], "attacks": ["flip"]}),
        (redteam, {"detector": "none", "trials": 1}),
        (tune, {"detector": "wsprt", "trials": 1}),
    ],
)
def test_study_reports_user_metric(run_study, options, scenario_file, client):
    result = run_study(scenario_file, scheduler=client, **options)
    assert get_metric_values(result, "errors") == pytest.approx(get_metric_values(result, "global_error"))


def test_commands_list_and_print_user_metric(command, scenario_file, tmp_path):
    assert "The fraction of wrong decisions." in command("list", "--plugin", tmp_path / "errors.py").out
    assert "errors" in command("run", scenario_file, "--no-page").out.lower().partition("other")[2]


def test_training_scenario_drops_user_metrics(scenario_file):
    assert Scenario.load(scenario_file).derive_training_scenario().metrics == ()
