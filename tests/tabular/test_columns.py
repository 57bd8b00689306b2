"""Encoding of a table's columns."""

import pandas as pd

from crnsim.readers.table import Table
from crnsim.tabular.columns import Coding


def encode_cells(coding, cells):
    return coding.encode_column(Table(pd.DataFrame({coding.column: cells}), "table")).tolist()


def test_unicode_equivalent_words_share_an_index():
    cells = ["cafe\N{COMBINING ACUTE ACCENT}", "CAFÉ", "\N{FULLWIDTH LATIN SMALL LETTER T}cp", "other", None]
    assert encode_cells(Coding("kind", words=["tcp", "café"]), cells) == [1, 1, 0, 2, -1]


def test_spaces_group_thousands():
    assert encode_cells(Coding("bytes", edges=[1000.0]), ["987", "44\N{NO-BREAK SPACE}492", "1 500"]) == [0, 1, 1]
