"""Conversion of a sheet of an xlsx workbook to tab-separated text."""

import contextlib
import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from crnsim.base import limits
from crnsim.base.errors import InputError, suggest_choice

_SAMPLE_ROW_COUNT = 200
# A sheet with under this fraction of the largest sheet's cells holds notes, not a table.
_MIN_TABLE_FRACTION = 0.2
_FORMULA_TAG = re.compile(rb"<(\w+:)?f[ >/]")
_RECALCULATION_FLAG = re.compile(rb'fullCalcOnLoad="(1|true)"')


def read_sheet_text(path: Path, sheet_name: str | None) -> tuple[IO[str], tuple[str, ...]]:
    """Read one sheet, with each formula replaced by its saved value.

    Args:
        sheet_name: a name or a position from 1. None selects the only sheet that holds a table.

    Returns:
        The text, and a message if the sheet was inferred.

    Raises:
        InputError: the sheet is ambiguous or too large, or a formula has no saved value.
    """
    with _open_sheets(path, data_only=True) as sheets:
        name = _infer_sheet(sheets, path) if sheet_name is None else _find_sheet(sheets, sheet_name, path)
        rows = _read_rows(sheets[name], path)
        _check_formulas(sheets[name], path)
    column_count = max(map(len, rows), default=0)
    first_column = min((next(index for index, cell in enumerate(row) if cell) for row in rows if row), default=0)
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows((row + [""] * (column_count - len(row)))[first_column:] for row in rows)
    text.seek(0)
    if len(sheets) > 1 and sheet_name is None:
        return text, (f"The sheet '{name}' was read; --sheet names another.",)
    return text, ()


@contextlib.contextmanager
def _open_sheets(path: Path, *, data_only: bool) -> Iterator[dict[str, Any]]:
    import openpyxl

    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.closing(openpyxl.load_workbook(path, read_only=True, data_only=data_only)) as book,
    ):
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state a wrong size.
        yield {sheet.title: sheet for sheet in book.worksheets}


def _read_rows(sheet: Any, path: Path) -> list[list[str]]:
    rows = []
    column_count = 0
    for values in sheet.iter_rows(values_only=True):
        row = [_format_cell(value) for value in values]
        while row and not row[-1]:
            row.pop()
        rows.append(row)
        column_count = max(column_count, len(row))
        if column_count * len(rows) > limits.SHEET_CELLS:
            raise InputError(
                f"{path}: the sheet '{sheet.title}' is over the limit of {limits.SHEET_CELLS:,} cells. Save it as CSV."
            )
    return rows


def _format_cell(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else " ".join(str(value).split())


def _check_formulas(sheet: Any, path: Path) -> None:
    """Refuse formulas that were never calculated. openpyxl saves no value for them, and XlsxWriter saves 0."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".xml")]
        if not any(_FORMULA_TAG.search(archive.read(name)) for name in names if "worksheets/" in name):
            return
        is_stale = any(_RECALCULATION_FLAG.search(archive.read(name)) for name in names if "workbook" in name)
    with _open_sheets(path, data_only=False) as formula_sheets:
        cell_pairs = zip(
            itertools.chain.from_iterable(formula_sheets[sheet.title].iter_rows()),
            itertools.chain.from_iterable(sheet.iter_rows()),
            strict=True,
        )
        results = [saved for formula, saved in cell_pairs if formula.data_type == "f"]
    # A formula that evaluates to "" also has the value None, but a string type.
    unsaved = [cell for cell in results if cell.value is None and cell.data_type == "n"]
    if is_stale and all(cell.value == 0 for cell in results):
        unsaved = results
    if unsaved:
        raise InputError(
            f"{path}: cell {unsaved[0].coordinate} of the sheet '{sheet.title}' is a formula with no saved value. "
            "Open the workbook in a spreadsheet program, recalculate it and save it, or write the values themselves."
        )


def _find_sheet(sheets: dict[str, Any], sheet_name: str, path: Path) -> str:
    names_by_key = {str(position): name for position, name in enumerate(sheets, 1)}
    names_by_key |= {name.casefold(): name for name in sheets}
    if sheet_name.casefold() not in names_by_key:
        raise InputError(f"{path} has no sheet '{sheet_name}'. {suggest_choice(sheet_name, sheets)}")
    return names_by_key[sheet_name.casefold()]


def _infer_sheet(sheets: dict[str, Any], path: Path) -> str:
    cell_counts = {}
    for name, sheet in sheets.items():
        rows = itertools.islice(sheet.iter_rows(values_only=True), _SAMPLE_ROW_COUNT)
        cell_counts[name] = sum(value is not None for row in rows for value in row)
    table_names = [name for name in sheets if cell_counts[name] > _MIN_TABLE_FRACTION * max(cell_counts.values())]
    if len(table_names) > 1:
        raise InputError(f"{path} has tables on the sheets {', '.join(table_names)}. Name one with --sheet.")
    return table_names[0] if table_names else next(iter(sheets))
