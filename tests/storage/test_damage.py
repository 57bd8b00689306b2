"""Corruption of a stored file is detected at any offset."""

import subprocess
import sys

import h5py
import numpy as np
import pytest

from crnsim import InputError, Model, Result
from helpers import DATA, assert_same, scenario


def test_bit_flip_or_zeroed_sector_is_detected_or_harmless(tmp_path):
    result = scenario(rounds=100, attacks=["ssdf"]).run()
    rng = np.random.default_rng(0)
    detected_count = 0
    original = result.save(tmp_path / "original.h5").read_bytes()
    for trial in range(200):
        corrupted = bytearray(original)
        # The first four trials corrupt the checksum trailer.
        offset = rng.integers(len(original)) if trial > 3 else len(original) - 1 - 9 * trial
        if trial % 2:
            corrupted[offset] ^= 1 << rng.integers(8)
        else:
            sector_start = offset // 512 * 512
            sector = slice(sector_start, sector_start + 512)
            corrupted[sector] = bytes(len(corrupted[sector]))
        (tmp_path / f"{trial}.h5").write_bytes(corrupted)
        try:
            loaded = Result.load(tmp_path / f"{trial}.h5")
        except InputError as error:
            detected_count += "damaged" in str(error)
        else:
            assert loaded.about == Result.load(tmp_path / "original.h5").about
            assert_same(loaded, result)
    assert detected_count > 100


def test_bit_flip_in_model_settings_is_detected(tmp_path):
    original = bytearray(Model.load(DATA / "model_v1.h5").save(tmp_path / "model.h5").read_bytes())
    original[original.index(b'"dropout": 0.') + 13] ^= 1
    (tmp_path / "model.h5").write_bytes(original)
    with pytest.raises(InputError, match="damaged"):
        Model.load(tmp_path / "model.h5")


def test_result_loads_while_open_elsewhere_and_after_external_edit(tmp_path):
    path = scenario(rounds=10).run().save(tmp_path / "r.h5")
    program = f"import h5py; file = h5py.File({str(path)!r}, 'r+'); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert Result.load(path).seed == 1
        holder.communicate(b"\n")
    with h5py.File(path, "r+") as file:
        file.attrs["seed"] = "7"
    assert Result.load(path).seed == 7
