"""Extraction of reports from a wide table (a column per user) or a long one (a row per report)."""

import itertools
import re
import unicodedata
import warnings
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from crnsim.base import limits
from crnsim.base.arrays import Floats, Ints
from crnsim.base.errors import CrnsimWarning, InputError
from crnsim.readers.cells import is_gap, parse_numbers_or_nan, refuse_cell
from crnsim.readers.log_columns import ColumnMapping
from crnsim.readers.log_values import parse_reports, refuse_bits_among_powers
from crnsim.readers.report_index import ReportIndex
from crnsim.readers.table import Table, normalise_name

# A cell such as -95.4 dBm or (95.4) is a malformed reading, so its column is refused and not skipped as text.
_NUMBER_WITH_UNIT = re.compile(r"\(?[-+\u2212]?\d+([.,]\d+)?[-)]?\s*(dB\w*|[munp]?W)?", re.IGNORECASE)
_MIN_COUNTER_ROWS = 20


class ExtractedReports(NamedTuple):
    """The users' names, and (reports,) values in the order of `report_index`."""

    users: list[str]
    report_index: ReportIndex
    values: Floats
    holds_bits: bool


def encode_names(cells: pd.Series) -> tuple[Ints, list[str]]:
    """Return each cell's index (-1 if empty) and the distinct names, in natural order: u2 before u10."""
    categories = cells.astype("category").cat
    codes = categories.codes.to_numpy()
    is_used = np.zeros(len(categories.categories) + 1, bool)
    is_used[codes] = True
    texts = [unicodedata.normalize("NFKC", str(name)).strip() for name in categories.categories]
    names = sorted(set(itertools.compress(texts, is_used)), key=_make_natural_sort_key)
    index_by_name = {name: index for index, name in enumerate(names)}
    return np.array([*(index_by_name.get(text, -1) for text in texts), -1], np.int32)[codes], names


def select_report_columns(table: Table, columns: list[str]) -> list[str]:
    """Return `columns` without free text and counters, with a warning for each column that is dropped."""
    selected = []
    for column in columns:
        if _is_text_or_counter(table, column):
            message = f"{table.source}: the column '{column}' holds no bit or power, and is left out."
            warnings.warn(message, CrnsimWarning, stacklevel=2)
        else:
            selected.append(column)
    return selected


def extract_wide_reports(table: Table, users: list[str], row_round: Ints, round_count: int) -> ExtractedReports:
    """Extract the reports of the columns `users`. `row_round` is each row's round index."""
    if round_count < len(row_round):
        _refuse_duplicate(table, row_round, "round", "Remove or mend one.")
    _check_user_count(table, len(users))
    columns, holds_bits = parse_reports(table, users)
    if not holds_bits:
        for user, column in zip(users, columns, strict=True):
            refuse_bits_among_powers(table, user, column, np.zeros(len(column), int))
    order = slice(None) if (np.diff(row_round) > 0).all() else np.argsort(row_round)
    received = [~np.isnan(column[order]) for column in columns]
    values = np.concatenate([column[order][mask] for column, mask in zip(columns, received, strict=True)])
    return ExtractedReports(users, ReportIndex.from_masks(received), values, holds_bits)


def extract_long_reports(table: Table, mapping: ColumnMapping, row_round: Ints, round_count: int) -> ExtractedReports:
    """Extract the reports of a table with a user column. `row_round` is each row's round index."""
    from scipy import sparse

    assert mapping.user
    (report_column,) = mapping.reports
    row_user, users = encode_names(table.frame[mapping.user])
    refuse_cell(table, mapping.user, row_user < 0, "every row needs a user. Fill it in, or remove the row.")
    _refuse_similar_names(table, mapping.user, row_user, users)
    is_timed = mapping.time and not mapping.round
    if is_timed and len(users) > 2 and len(row_round) < 1.5 * round_count:
        raise InputError(f"{table.source}: few of its reports share a time, so its rounds are unknown. Give --round-s.")
    _check_user_count(table, len(users))
    (reports,), holds_bits = parse_reports(table, [report_column])
    if not holds_bits:
        refuse_bits_among_powers(table, report_column, reports, row_user)
    elif not np.isnan(reports).any():
        reports = reports.astype(np.int8)  # The sort below is the peak of memory use.
    matrix = sparse.csc_array((reports, (row_round.astype(np.int32, copy=False), row_user)), (round_count, len(users)))
    if matrix.nnz < len(reports):  # scipy sums duplicate entries.
        cell_ids = row_round * np.int64(len(users)) + row_user
        if is_timed:
            fix = "Remove one, or give --round-s (round_s= in Python and YAML) to average them."
            _refuse_duplicate(table, cell_ids, "user and time", fix)
        _refuse_duplicate(table, cell_ids, "user and round", "Remove or mend one.")
    starts = matrix.indptr
    rows = matrix.indices
    values = matrix.data
    if len(gaps := np.flatnonzero(np.isnan(values))):
        starts = starts - np.searchsorted(gaps, starts)
        rows = np.delete(rows, gaps)
        values = np.delete(values, gaps)
    del row_user, reports
    index = ReportIndex(round_count, starts, rows)
    return ExtractedReports(users, index, values.astype(np.float32, copy=False), holds_bits)


def _make_natural_sort_key(name: str) -> list[str]:
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", name)] + [name]


def _is_text_or_counter(table: Table, column: str) -> bool:
    cells = table.frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        return cells.iloc[:_MIN_COUNTER_ROWS].nunique() == _MIN_COUNTER_ROWS and cells.is_monotonic_increasing
    filled = cells[~is_gap(cells)]
    if len(filled) == 0 or _NUMBER_WITH_UNIT.fullmatch(str(filled.iloc[0]).strip()):
        return False
    return bool(np.isnan(parse_numbers_or_nan(table, column)).all())


def _refuse_duplicate(table: Table, row_ids: Ints, description: str, fix: str) -> NoReturn:
    second_index = int(pd.Series(row_ids).duplicated().argmax())
    first_index = int((row_ids == row_ids[second_index]).argmax())
    first_row, second_row = table.frame.index[[first_index, second_index]]
    first_location = table.get_location(first_row) if table.files else f"row {first_row}"
    raise InputError(
        f"{table.get_location(second_row)}: this row has the same {description} as {first_location}. {fix}"
    )


def _refuse_similar_names(table: Table, column: str, row_user: Ints, users: list[str]) -> None:
    """Refuse names such as North and north, which may be one user or two."""
    index_by_key: dict[str, int] = {}
    for index, name in enumerate(users):
        other_index = index_by_key.setdefault(normalise_name(name).rstrip("."), index)
        if other_index != index:
            rare, common = sorted((index, other_index), key=lambda user: np.count_nonzero(row_user == user))
            fix = "Spell one user one way, or give two users clearly different names."
            refuse_cell(table, column, row_user == rare, f"other rows have '{users[common]}'. {fix}")


def _check_user_count(table: Table, user_count: int) -> None:
    if user_count == 0:
        raise InputError(f"{table.source} has no reports. Give each user a column, or name --user and --report.")
    if user_count > limits.USERS:
        raise InputError(f"{table.source} has {user_count:,} users, over the limit of {limits.USERS:,}. Split it.")
