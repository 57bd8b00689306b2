"""The command line, including an end-to-end run of scenarios/ssdf.yaml."""

import json
import os
import subprocess
import sys

import pytest

from crnsim import Attack, Result, Scenario
from crnsim.scenario.introspection import get_field_descriptions
from helpers import COMMAND, ROOT, crnsim_process, figure


def test_run_command_trains_detectors_that_approach_oracle(command, tmp_path):
    process = command("run", ROOT / "scenarios" / "ssdf.yaml")
    result = Result.load(tmp_path / "results" / "ssdf.h5")
    undefended, oracle = (figure(result, "global_error", arm) for arm in ("none", "oracle"))
    assert undefended > 2 * oracle
    for arm in ("gru_svm", "lstm", "set_net"):
        assert undefended - figure(result, "global_error", arm) >= 0.8 * (undefended - oracle)
        assert figure(result, "attacker_pfa", arm, "low") <= 0.01
        assert (result.training.sel(learner=arm).accuracy[-1] > 0.98).all()
    assert (process.code, process.err) == (0, "")
    assert figure(result, "global_error", "coalition") < 1.2 * figure(result, "global_error", "genie")
    assert [line.split()[0] for line in process.out.splitlines() if " best " in line] == ["coalition"]
    assert (tmp_path / "results" / "ssdf.html").is_file()


def test_json_option_keeps_plugin_output_off_stdout(command, tmp_path):
    plugin = """
import crnsim
print("loading")
class Loud(crnsim.Attack, name="loud"):
    def run(self, ctx):
        print("hello")
        yield ctx.wait(1)
"""
    (tmp_path / "loud.py").write_text(plugin)
    (tmp_path / "s.yaml").write_text("plugins: [loud.py]\nattacks: [loud]")
    process = command("run", "s.yaml", "--json", "--no-page", "--set", "replications=1", "--set", "rounds=100")
    rows = json.loads(process.out, parse_constant=pytest.fail)
    assert rows[0] == {
        "arm": "none",
        "metric": "local_pd",
        "value": figure(Result.load("results"), "local_pd"),
        "low": None,
        "high": None,
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere.yaml"], "No such file"),
        (["run", "s.yaml", "--set", "rounds"], "KEY=VALUE"),
        (["run", "s.yaml", "--set", "round=1"], "Did you mean 'rounds'"),
        (["sweep", "s.yaml"], "Nothing is varied"),
        (["sweep", "s.yaml", "--vary", "sensing.pfa=0.1,7"], "At the point sensing.pfa=7"),
        (["sweep", "s.yaml", "--vary", "seed=1", "--workers", "0"], "workers is 0"),
        (["train", "s.yaml", "--detector", "reputation"], "needs no training"),
        (["train", "s.yaml", "--detector", "lstn"], "Did you mean 'lstm'"),
        (["train", "s.yaml", "--detector", "lstm", "--out", "s.yaml"], "already exists"),
        (["train", "table.csv"], "--label"),
        (["tune", "s.yaml", "--detector", "lstm", "--optimiser", "orca"], "unknown"),
        (["detect", "s.yaml", "--detector", "lstm"], "needs training"),
        (["detect", "s.yaml", "--unit", "watt"], "unit is 'watt'"),
        (["report", "s.yaml"], "not a crnsim result"),
        (["list", "flip"], "Nothing is named"),
    ],
)
def test_bad_input_exits_2_with_one_message(command, tmp_path, arguments, message):
    (tmp_path / "s.yaml").write_text("rounds: 100")
    process = command(*arguments)
    assert (process.code, process.out, process.err.count("\n")) == (2, "", 1)
    assert message in process.err


def test_list_describes_models_and_init_preserves_existing_files(command, tmp_path):
    assert all(name in command("list").out for name in ("ssdf", "gru_svm", "k_of_n", "nakagami"))
    description = get_field_descriptions(Attack.find("ssdf"))["probability"]
    assert description
    assert description[:40] in command("list", "ssdf").out
    command("init", "study")
    (tmp_path / "study" / "scenarios" / "ssdf.yaml").write_text("mine")
    assert "kept your own" in command("init", "study").out
    assert (tmp_path / "study" / "scenarios" / "ssdf.yaml").read_text() == "mine"


def test_run_handles_ascii_console_and_non_ascii_path(tmp_path):
    (tmp_path / "mon étude #1.yaml").write_text(
        "rounds: 100\ndetectors: [{type: reputation, name: '[bold]名'}]", encoding="utf-8"
    )
    process = crnsim_process(
        "run", "mon étude #1.yaml", "--no-page", cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert process.returncode == 0
    assert "[bold]\\u540d" in process.stdout


def test_progress_bars_are_shown_on_terminal(tmp_path):
    (tmp_path / "s.yaml").write_text("rounds: 1000")
    master_fd, terminal_fd = pytest.importorskip("pty").openpty()
    environment = {name: value for name, value in os.environ.items() if "COLOR" not in name} | {"TERM": "xterm"}
    subprocess.run(
        [*COMMAND, "run", "s.yaml", "--no-page"],
        cwd=tmp_path,
        stdout=subprocess.DEVNULL,
        stderr=terminal_fd,
        env=environment,
        check=True,
    )
    assert b"Simulating" in os.read(master_fd, 2**16)


def test_cli_import_loads_no_heavy_library():
    program = "import sys, crnsim.cli; print({'numpy', 'pydantic', 'torch', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_kernel_compiles_without_writable_cache(monkeypatch):
    from numba.core import caching

    from crnsim import kernel

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda x: x + 1)(1) == 2


def test_set_option_fixes_invalid_file_and_resolves_against_working_directory(command, tmp_path):
    (tmp_path / "scenarios").mkdir()
    (tmp_path / "scenarios" / "s.yaml").write_text("rounds: 0\nlicensed_user: {type: trace, file: gone.csv}")
    (tmp_path / "trace.csv").write_text("busy\n1\n0\n")
    arguments = "run", "scenarios/s.yaml", "--no-page", "--set", "rounds=100"
    assert "s.yaml:2: licensed_user.file" in command(*arguments).err
    assert command(*arguments, "--set", "licensed_user.file=trace.csv").code == 0


def test_parallel_training_matches_serial_training(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    learners = [{"type": name, "training_epochs": 2} for name in ("gru_svm", "lstm", "set_net")]
    config = {"rounds": 200, "attacks": ["ssdf"], "detectors": learners, "training": {"windows": 60}}
    (tmp_path / "three.yaml").write_text(json.dumps(config))
    subprocess.run([sys.executable, "-m", "crnsim", "run", "three.yaml", "--no-page"], cwd=tmp_path, check=True)
    parallel_result = Result.load(tmp_path / "results")
    serial_result = Scenario(**config).run()
    assert parallel_result.users.score.equals(serial_result.users.score)
