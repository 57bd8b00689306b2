"""Inference of a delimited text's delimiter, decimal separator and header from its first lines."""

import csv
import re
import statistics
from dataclasses import dataclass

from crnsim.base.errors import InputError
from crnsim.readers.cells import BIT_PAIRS, BIT_WORDS, GAP, TIME_LIKE
from crnsim.readers.table import check_distinct, make_position_names

_DELIMITERS = "\t;|, "
_NUMBER = re.compile(r"'?[-+\u2212]?[\d.,]+(e[-+]?\d+)?%?", re.IGNORECASE)
_UNAMBIGUOUS_DECIMAL_COMMA = re.compile(r"[-+]?(\d+,(\d{1,2}|\d{4,})|0,\d+)")


@dataclass(frozen=True)
class TextLayout:
    """The dialect and header of a delimited text file.

    Attributes:
        data_start_line: the 0-based line of the first data row.
        names: the column names; empty for an unnamed column.
    """

    delimiter: str
    decimal: str
    data_start_line: int
    names: list[str]
    has_header: bool


def infer_text_layout(head: list[str], source: str, header: bool | None) -> TextLayout:
    """Infer the layout from the lines `head`. `header` says whether there is one, or is None to infer that."""
    delimiter, rows = _infer_delimiter(head, source)
    widths = [max((index + 1 for index, cell in enumerate(row) if cell), default=0) for row in rows]
    typical_width = statistics.median_high(filter(None, widths))

    def starts_table(index: int) -> bool:
        """Return whether a line is a table row rather than a title, which has fewer cells."""
        filled = list(filter(None, rows[index]))
        is_data = len(rows[index]) >= typical_width and bool(filled) and all(map(_is_reading, filled))
        return is_data or (widths[index] >= typical_width and len(filled) >= typical_width - 1)

    first_nonempty = next(index for index, width in enumerate(widths) if width)
    first_index = next(filter(starts_table, range(len(rows))), first_nonempty)
    first_row = rows[first_index]
    later_rows = [row for row in rows[first_index + 1 :] if any(row)]
    has_decimal_comma = delimiter != "," and any(
        _UNAMBIGUOUS_DECIMAL_COMMA.fullmatch(cell) for row in later_rows for cell in row
    )
    decimal = "," if has_decimal_comma else "."
    if not (_is_header(first_row, later_rows) if header is None else header):
        column_count = max(typical_width, *widths[first_index : first_index + 20])
        return TextLayout(delimiter, decimal, first_index, make_position_names(column_count), has_header=False)
    names = [first_row[0].lstrip("#% "), *first_row[1 : widths[first_index]]]
    check_distinct(list(filter(None, names)), f"{source}:{first_index + 1}")
    return TextLayout(delimiter, decimal, first_index + 1, names, has_header=True)


def _infer_delimiter(head: list[str], source: str) -> tuple[str, list[list[str]]]:
    """Return the delimiter and the split lines. The comma is tried late, since it may be a decimal separator."""
    if not any(line.strip(_DELIMITERS + "\n") for line in head):
        raise InputError(f"{source} is empty.")
    for delimiter in _DELIMITERS:
        rows = [_split_line(line, delimiter) for line in head]
        if statistics.median_high([len(row) for row in rows if any(row)] or [0]) > 1:
            return delimiter, rows
    return ",", [_split_line(line, ",") for line in head]


def _split_line(line: str, delimiter: str) -> list[str]:
    text = line.strip() if delimiter == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _is_reading(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or GAP.fullmatch(cell) or TIME_LIKE.match(cell))


def _is_header(first_row: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether `first_row` holds names: words that do not recur in their columns, or user numbers."""
    columns = [[row[index] for row in later_rows if index < len(row) and row[index]] for index in range(len(first_row))]
    words = [(cell, column) for cell, column in zip(first_row, columns, strict=True) if not _is_reading(cell)]
    if words:
        # Among numbers, a word such as #DIV/0! or about 5 is an invalid reading, not a name.
        is_mostly_text = len(words) > sum(map(bool, first_row)) / 2
        return any(
            cell not in column
            and not _is_opposite_of_all(cell, column)
            and (is_mostly_text or (_are_readings(column) and not re.search(r"[\d!]", cell)))
            for cell, column in words
        )
    named = list(filter(None, first_row))
    if len(named) < 2 or not "".join(named).isdigit() or len(set(named)) < len(named) or set(named) == {"0", "1"}:
        return False
    numbers = list(map(int, named))
    cells = {cell for column in columns[-len(named) :] for cell in column}
    is_user_numbering = (
        numbers[0] < 2 and numbers == list(range(numbers[0], numbers[-1] + 1)) and named[-1] not in cells
    )
    return is_user_numbering or cells <= {"0", "1"} or not any(cell.isdigit() for cell in cells)


def _is_opposite_of_all(cell: str, column: list[str]) -> bool:
    """Return whether `cell` is a bit word, such as busy, and `column` holds only its opposite."""
    words = {value.casefold() for value in column}
    return any(cell.casefold() in pair and words <= set(pair) - {cell.casefold()} for pair in BIT_PAIRS)


def _are_readings(column: list[str]) -> bool:
    return sum(_is_reading(cell) or cell.casefold() in BIT_WORDS for cell in column) >= 0.9 * len(column)
