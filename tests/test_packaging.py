"""Installed outside the checkout, from a wheel and from a git URL, beside a package of somebody else's plug-ins."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from helpers import ROOT

PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "extra"
version = "1"
entry-points."crnsim.attacks".shout = "extra:Shout"
entry-points."crnsim.detectors".loudest = "extra:Loudest"
"""
PLUGINS = """
from crnsim import Attack, Detector

class Shout(Attack, name="shout"):
    def run(self, ctx):
        while True:
            ctx.report((yield ctx.sensed()).bits | True)

class Loudest(Detector, name="loudest"):
    def score(self, reports):
        return reports.bits.mean(axis=0)
"""


def run(*command, cwd):
    # PYTHONPATH could make the checkout shadow the installed copy.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_does_the_main_job_and_finds_other_packages_plugins(source, tmp_path):
    repository, extra, environment = tmp_path / "repository", tmp_path / "extra", tmp_path / "environment"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.h5"))
    (extra / "extra").mkdir(parents=True)
    (extra / "pyproject.toml").write_text(PROJECT)
    (extra / "extra" / "__init__.py").write_text(PLUGINS)

    # The new environment borrows this one's libraries, to save minutes. A path line does not bring its editable crnsim.
    venv.create(environment)
    paths = sysconfig.get_paths(vars={"base": environment, "platbase": environment})
    pip = sys.executable, "-m", "pip"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", repository, cwd=tmp_path)
        (target,) = tmp_path.glob("crnsim-*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "All"],
        ):
            run("git", *step, cwd=repository)
        target = f"git+{repository.as_uri()}"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", paths["purelib"], target, extra, cwd=tmp_path)
    shutil.rmtree(repository)
    with open(f"{paths['purelib']}/libraries.pth", "w") as file:  # noqa: PTH123
        file.write(sysconfig.get_path("purelib"))

    python = shutil.which("python", path=paths["scripts"])
    assert str(environment) in run(python, "-c", "import crnsim_detectors as d; print(d.__file__)", cwd=tmp_path)
    run(python, f"{paths['purelib']}/bin/crnsim", "init", "study", cwd=tmp_path)
    main_job = python, "-m", "crnsim", "run", "scenarios/ssdf.yaml", "--json", "--set", "rounds=500"
    if source == "wheel":
        rows = json.loads(run(*main_job, "--set", "training.windows=100", cwd=tmp_path / "study"))
        assert all(row["value"] > 0.95 for row in rows if row["metric"] == "attacker_auc")
        assert (tmp_path / "study" / "results" / "ssdf.html").is_file()
    rows = json.loads(
        run(
            *main_job,
            "--set",
            "attacks=[shout]",
            "--set",
            "detectors=[loudest]",
            "--set",
            "defences=[]",
            cwd=tmp_path / "study",
        )
    )
    assert [row["value"] > 0.95 for row in rows if row["metric"] == "attacker_auc"] == [True]
