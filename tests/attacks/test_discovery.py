"""A new attack, fusion rule or access policy needs only a file in its directory."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crnsim

NEW_FILES = {
    "attacks/new_attack.py": """
from crnsim import Attack

class NewAttack(Attack, name="new_attack"):
    def run(self, ctx):
        while True:
            ctx.report((yield ctx.sensed()).bits | True)
""",
    "fusion/new_rule.py": """
from crnsim import CountingRule

class NewRule(CountingRule, name="new_rule"):
    def needed(self, voters):
        return 1
""",
    "access/new_policy.py": """
from crnsim import AccessPolicy

class NewPolicy(AccessPolicy, name="new_policy"):
    def choose(self):
        return 0
""",
}
SCRIPT = """
import json, sys
import crnsim

scenario = crnsim.Scenario(attacks=["new_attack"], fusion="new_rule", access=["new_policy"])
plugins = [scenario.attacks[0], scenario.fusion, scenario.access[0]]
print(json.dumps({"modules": [type(plugin).__module__ for plugin in plugins], "numba": "numba" in sys.modules}))
"""


@pytest.fixture(scope="module")
def script_output(tmp_path_factory):
    directory = tmp_path_factory.mktemp("package_copy")
    shutil.copytree(Path(crnsim.__file__).parent, directory / "crnsim", ignore=shutil.ignore_patterns("*.nb?"))
    for path, source in NEW_FILES.items():
        (directory / "crnsim" / path).write_text(source)
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=directory))


def test_new_files_are_registered_without_other_edits(script_output):
    expected = ["crnsim.attacks.new_attack", "crnsim.fusion.new_rule", "crnsim.access.new_policy"]
    assert script_output["modules"] == expected


def test_discovery_does_not_import_numba(script_output):
    assert not script_output["numba"]
