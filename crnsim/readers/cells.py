"""Parsing of a table's cells as numbers or bits, with errors that give the cell's location."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from crnsim.base.arrays import Array, Bools, Floats
from crnsim.base.errors import InputError
from crnsim.base.messages import format_value
from crnsim.readers.table import Table

GAP_WORDS = ("", "na", "n/a", "#n/a", "null", "none", "-", "?")
# Includes the C libraries' spellings of NaN and infinity, such as -nan(ind) and -1.#J on Windows.
GAP = re.compile("|".join([*map(re.escape, GAP_WORDS), r"[-+]?(nan(\(\w*\))?|inf(inity)?|1[.,]#\w+)"]), re.IGNORECASE)
TIME_LIKE = re.compile(r"\d+([:/]\d|[-.]\d+[-.]\d| days?,? \d)")
BIT_PAIRS = [
    ("true", "false"),
    ("busy", "idle"),
    ("busy", "free"),
    ("occupied", "idle"),
    ("occupied", "free"),
    ("yes", "no"),
    ("on", "off"),
    ("h1", "h0"),
    ("wahr", "falsch"),
    ("vrai", "faux"),
]
BIT_WORDS = {word: bit for pair in BIT_PAIRS for word, bit in zip(pair, (1.0, 0.0), strict=True)}


_THOUSANDS_AND_DECIMAL_SEPARATORS = ((",", "."), (".", ","), (" '", ".,"))


def refuse_cell(table: Table, column: str, is_invalid: Bools, rule: str) -> None:
    """Raise `InputError` for the first row at which `is_invalid` is true, if any. `rule` completes the message."""
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        value = table.frame[column].iloc[row_index]
        value = None if pd.isna(value) else value.item() if isinstance(value, np.generic) else value
        raise InputError(
            f"{table.get_location(table.frame.index[row_index])}: '{column}' is {format_value(value)}, but {rule}"
        )


def map_distinct_texts(cells: pd.Series, convert: Callable[[pd.Series], pd.Series], missing: object) -> Array:
    """Apply `convert` once per distinct stripped text, and return (rows,) results, `missing` at null cells."""
    codes, distinct = pd.factorize(cells)
    converted = convert(pd.Series(distinct, dtype=object).astype(str).str.strip())
    return np.append(converted.to_numpy(), np.array([missing], dtype=converted.to_numpy().dtype))[codes]


def is_gap(cells: pd.Series) -> Bools:
    """Return (rows,) whether each cell is empty, non-finite, or a missing-value word such as n/a."""
    if cells.dtype.kind in "mM":
        return cells.isna().to_numpy()
    if pd.api.types.is_numeric_dtype(cells):
        return ~np.isfinite(cells.to_numpy(float, na_value=np.nan))
    return map_distinct_texts(cells, lambda texts: texts.map(lambda text: bool(GAP.fullmatch(text))).astype(bool), True)


def parse_numbers_or_nan(table: Table, column: str, dtype: type = float) -> Floats:
    """Return the (rows,) cells as numbers, with NaN at gaps and at non-numeric text. Bit words are 0 and 1."""
    cells = table.frame[column]
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(dtype, na_value=np.nan)
    else:
        _refuse_ambiguous_comma(table, column)
        values = map_distinct_texts(cells, _parse_numbers, np.nan).astype(dtype, copy=False)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def _parse_numbers(texts: pd.Series) -> pd.Series:
    normalised = texts.str.normalize("NFKC").str.casefold().str.replace("\N{MINUS SIGN}", "-").str.lstrip("'")
    is_spaced = normalised.str.fullmatch(r"[-+]?\d{1,3}( \d{3})+")
    normalised = normalised.mask(is_spaced, normalised.str.replace(" ", ""))
    # One unambiguous cell identifies the column's thousands separator, such as 1,412.5 or 1.412.500.
    for separator, decimal in _THOUSANDS_AND_DECIMAL_SEPARATORS:
        group = rf"[{separator}]\d{{3}}"
        if normalised.str.fullmatch(rf"[-+]?\d{{1,3}}(({group})+[{decimal}]\d+|({group}){{2,}})").any():
            grouped = normalised.str.fullmatch(rf"[-+]?\d{{1,3}}({group})+([{decimal}]\d+)?")
            normalised = normalised.mask(grouped, normalised.str.replace(f"[{separator}]", "", regex=True))
    normalised = normalised.str.replace(",", ".")
    return (
        pd.to_numeric(normalised.str.removesuffix("%").str.strip(), errors="coerce")
        .astype(float)
        .fillna(normalised.map(BIT_WORDS))
    )


def _refuse_ambiguous_comma(table: Table, column: str) -> None:
    """Raise InputError if a comma could be either a thousands separator or a decimal separator.

    An example is 1,234 in a column that also has 987. If the column has a cell such as 0,5, or only cells such as
    1,234, the comma is a decimal separator.
    """
    texts = pd.Series(table.frame[column].dropna().unique(), dtype=object).astype(str).str.strip()
    with_comma = texts[texts.str.contains(",")]
    grouped = with_comma.str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+")
    has_multiple_groups = with_comma.str.count(",").gt(1).any()
    if len(with_comma) and grouped.all() and not has_multiple_groups and texts.str.fullmatch(r"-?\d+(\.\d+)?").any():
        is_invalid = table.frame[column].astype(str).str.contains(",").to_numpy(bool, na_value=False)
        refuse_cell(table, column, is_invalid, "its comma may separate thousands or decimals. Write it without one.")


def parse_numbers(table: Table, column: str, rule: str, dtype: type = float) -> Floats:
    """Return the (rows,) cells as numbers, with NaN at gaps. Any other cell raises `InputError` with `rule`."""
    values = parse_numbers_or_nan(table, column, dtype)
    if not pd.api.types.is_numeric_dtype(table.frame[column]):
        refuse_cell(table, column, np.isnan(values) & ~is_gap(table.frame[column]), rule)
    return values


def mask_missing_marker(table: Table, columns: list[str], marker: float) -> Table:
    """Return a copy of the table with a gap wherever one of `columns` equals `marker`."""
    masks = {name: parse_numbers_or_nan(table, name, np.float32) == np.float32(marker) for name in columns}
    return replace(table, frame=table.frame.assign(**{name: table.frame[name].mask(masks[name]) for name in columns}))
