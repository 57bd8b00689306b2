"""Plug-in files: their local imports, their data files, and their part in the cache key."""

import json
import sys
import types
import warnings

import numpy as np
import pandas as pd
import pytest

from crnsim import CrnsimWarning, InputError, PluginError, arena, sweep, train
from crnsim.parallel.payload import PayloadBuilder
from helpers import Trace, crnsim_process, scenario

ATTACK = """
from crnsim import Attack

class Mine(Attack, name="mine"):
    def run(self, ctx):
        while True:
            ctx.report((yield ctx.sensed()).bits ^ ({}))
"""
LEARNER = """
from crnsim_detectors import SklearnDetector
from local_settings import DEPTH

class Tree(SklearnDetector, name="tree"):
    def estimator(self):
        from sklearn.tree import DecisionTreeClassifier
        return DecisionTreeClassifier(max_depth=DEPTH)
"""


def write_modules(directory, **files):
    directory.mkdir(exist_ok=True)
    for name, text in files.items():
        (directory / f"{name}.py").write_text(text)
    return directory / "plug.py"


def test_same_named_modules_in_two_directories_are_isolated_and_found_by_arena(tmp_path, client):
    files = {
        is_flipping: write_modules(
            tmp_path / str(is_flipping), plug="import local_attack", local_attack=ATTACK.format(is_flipping)
        )
        for is_flipping in (False, True)
    }
    for is_flipping in (False, True, False):
        experiment = scenario(rounds=100, plugins=[files[is_flipping]], attacks=["mine"])
        assert Trace(experiment.run()).lied.any() == is_flipping
        sweep_summary = sweep(experiment, {"seed": [1]}, scheduler=client).summary().drop(columns="seed")
        assert sweep_summary.equals(experiment.run().summary())
    arena_result = arena(experiment.replace({"attacks": []}), detectors=["reputation"], scheduler=client)
    assert "mine" in arena_result.ranking()


@pytest.mark.parametrize("text", ["\n1 / 0", "\ndef ("])
def test_error_in_imported_module_reports_its_file_and_line(tmp_path, text):
    with pytest.raises(InputError, match=r"local_broken\.py:2 raised"):
        scenario(plugins=[write_modules(tmp_path, plug="import local_broken", local_broken=text)])


@pytest.mark.parametrize(
    ("setting", "use"),
    [
        ("ARGS = argparse.Namespace(lies=LIES)", "ARGS.lies"),
        ("TABLE = {'lies': LIES}", "any(TABLE[key] for key in ['lies'])"),
        ("def lies(): return LIES", "lies()"),
        ("def lies(given=LIES): return given", "lies()"),
        ("class Config: lies = LIES", "Config.lies"),
        ("@dataclasses.dataclass\nclass Config: lies: bool\nCONFIG = Config(LIES)", "CONFIG.lies"),
    ],
)
def test_cache_key_covers_script_globals(tmp_path, monkeypatch, setting, use):
    script = write_modules(tmp_path, plug=f"import argparse, dataclasses\n{setting}\n{ATTACK.format(use)}")

    def compute_cache_key(is_flipping):
        module = types.ModuleType("local_script")
        vars(module).update(__file__=str(script), LIES=is_flipping)
        monkeypatch.setitem(sys.modules, "local_script", module)
        exec(script.read_text(), vars(module))
        return PayloadBuilder().compute_fingerprint(scenario(attacks=[module.Mine]))

    assert compute_cache_key(True) == compute_cache_key(True) != compute_cache_key(False)


def test_plugin_data_is_sent_to_workers_only_through_file_field(tmp_path, client):
    (tmp_path / "lies.txt").write_text("1")
    implicit_file_source = "import pathlib\n" + ATTACK.format(
        "pathlib.Path(__file__).with_name('lies.txt').read_text() == '1'"
    )
    with pytest.raises(PluginError, match=r"give the plug-in a field of type crnsim\.File"):
        sweep(
            scenario(plugins=[write_modules(tmp_path, plug=implicit_file_source)], attacks=["mine"]),
            {"seed": [1]},
            scheduler=client,
        )
    file_field_source = ATTACK.format("self.file.read_text() == '1'").replace(
        "    def run", "    file: File\n    def run"
    )
    attack = {"type": "mine", "file": tmp_path / "lies.txt"}
    experiment = scenario(
        plugins=[write_modules(tmp_path, plug=f"from crnsim import File\n{file_field_source}")], attacks=[attack]
    )
    sweep_summary = sweep(experiment, {"seed": [1]}, scheduler=client).summary().drop(columns="seed")
    assert sweep_summary.equals(experiment.run().summary())


def test_loading_model_warns_when_its_source_changed(tmp_path):
    config = {"rounds": 100, "attacks": ["ssdf"], "training": {"windows": 5, "calibration_windows": 5}}
    config["plugins"] = [write_modules(tmp_path, plug=LEARNER, local_settings="DEPTH = 3")]
    train(scenario(**config), "tree", tmp_path / "tree.h5")
    with warnings.catch_warnings(action="error", category=CrnsimWarning):
        scenario(detectors=[{"model": tmp_path / "tree.h5"}], **config)
    write_modules(tmp_path, local_settings="DEPTH = 1")
    with pytest.warns(CrnsimWarning, match="The code of 'tree' has changed since"):
        scenario(detectors=[{"model": tmp_path / "tree.h5"}], **config)


def test_cli_trains_and_predicts_with_user_defined_learner(command, tmp_path):
    write_modules(tmp_path, plug=LEARNER, local_settings="DEPTH = None")
    label = np.arange(200) // 20 % 2
    pd.DataFrame({"level": label + np.random.default_rng(0).normal(0, 0.4, 200), "y": label}).to_csv("t.csv")
    assert (
        command("train", "t.csv", "--label", "y", "--detector", "tree", "--plugin", "plug.py", "--out", "m.h5").code
        == 0
    )
    rows = json.loads(crnsim_process("predict", "m.h5", "t.csv", "--plugin", "plug.py", "--json", cwd=tmp_path).stdout)
    assert np.mean([int(row["label"]) for row in rows] == label) > 0.8
