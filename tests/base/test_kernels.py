"""The kernel cache's key, and kernels with the JIT disabled."""

import importlib
import json
import os
import subprocess
import sys

import pytest

from crnsim import Scenario

SOURCES = {
    "kernel_constants": "import numpy as np\nOFFSET = 1\nTABLE = np.zeros(5000)\nTABLE[2500] = 10\nSCALE = 100",
    "kernel_helper": """
from typing import NamedTuple
import crnsim
from kernel_constants import OFFSET

class Pair(NamedTuple):
    first: int
    second: int

@crnsim.subroutine
def add_offset(value):
    return value + OFFSET + 1000

@crnsim.kernel
def get_base():
    return add_offset(10000)
""",
    "kernel_caller": """
import crnsim
import kernel_constants
from kernel_constants import TABLE
from kernel_helper import get_base

@crnsim.kernel
def compute_total(pair):
    return get_base() + TABLE[2500] + get_scale() + pair.first

@crnsim.subroutine
def get_scale():
    return kernel_constants.SCALE
""",
}


def test_cached_kernel_is_reused_until_a_dependency_changes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source)

    def import_and_call():
        """Return the kernel's result and its count of cache hits."""
        try:
            compute_total = importlib.import_module("kernel_caller").compute_total
            total = compute_total(sys.modules["kernel_helper"].Pair(first=0, second=7))
            return total, compute_total.stats.cache_hits.total()
        finally:
            for name in SOURCES:
                sys.modules.pop(name, None)

    assert import_and_call() == (11111, 0)
    assert import_and_call() == (11111, 1)
    for name, old_text, new_text, expected_total in [
        ("kernel_helper", "(10000)", "(20000)", 21111),
        ("kernel_helper", "+ 1000", "+ 2000", 22111),
        ("kernel_constants", "SCALE = 100", "SCALE = 200", 22211),
        ("kernel_constants", "] = 10", "] = 20", 22221),
        ("kernel_constants", "OFFSET = 1", "OFFSET = 2", 22222),
        ("kernel_helper", "first: int\n    second: int", "second: int\n    first: int", 22222),
    ]:
        path = tmp_path / f"{name}.py"
        path.write_text(path.read_text().replace(old_text, new_text))
        assert import_and_call() == (expected_total, 0)


def test_disabled_jit_runs_plain_kernels_and_explains_simd_kernels():
    config = {"rounds": 100, "replications": 2, "attacks": ["ssdf"], "references": ["genie"]}
    script = f"""
import crnsim
print(crnsim.Scenario(**{config}).run().summary().value.dropna().tolist())
try:
    crnsim.Scenario(**{config}, detectors=["knn"], training={{"windows": 20}}).run()
except crnsim.CrnsimError as error:
    print(error)
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    values, message = output.splitlines()
    assert json.loads(values) == pytest.approx(Scenario(**config).run().summary().value.dropna().tolist())
    assert message.startswith("NUMBA_DISABLE_JIT is set")
