"""Workbooks with formulas and durations."""

import datetime
import zipfile

import numpy as np
import openpyxl
import pytest

from crnsim.base.errors import InputError
from crnsim.readers.log import read_log


def write_workbook(path, rows, replacements=()):
    """Save `rows`, and apply the byte `replacements` to the workbook's XML."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).replace(b"<v></v>", b"<v/>") for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            content = content.replace(b"<v />", b"<v/>")
            for old, new in replacements:
                content = content.replace(old, new)
            archive.writestr(name, content)
    return path


FORMULA_ROWS = [("a", "b", "truth"), (1, 0, "=A2"), (1, 1, "=A3")]


@pytest.mark.parametrize("saved_value", [b"<v/>", b"<v>0</v>"], ids=["openpyxl", "xlsxwriter"])
def test_uncalculated_formula_is_refused(tmp_path, saved_value):
    with pytest.raises(InputError, match=r"cell C2 .* formula with no saved value"):
        read_log(write_workbook(tmp_path / "log.xlsx", FORMULA_ROWS, [(b"<v/>", saved_value)]))


def test_calculated_formula_gives_its_value_or_a_gap(tmp_path):
    replacements = [(b"A2</f><v/>", b"A2</f><v>1</v>"), (b'r="C3"', b'r="C3" t="str"')]
    log = read_log(write_workbook(tmp_path / "log.xlsx", FORMULA_ROWS, replacements))
    np.testing.assert_array_equal(log.truth, [1, np.nan])


@pytest.mark.parametrize("name", ["time", "since start"])
def test_durations_past_one_day_are_times(tmp_path, name):
    rows = [(datetime.timedelta(hours=5 * index), index % 2, 1) for index in range(12)]
    log = read_log(write_workbook(tmp_path / "log.xlsx", [(name, "a", "b"), *rows]))
    np.testing.assert_array_equal(log.time_s, np.arange(12) * 5 * 3600)
