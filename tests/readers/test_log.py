"""Reading logs as people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from crnsim import CrnsimWarning, InputError
from crnsim.readers.log import read_log

WIDE = """round,time,truth,north,south
1,2024-01-31 09:00:00,1,-78.5,-90.25
2,2024-01-31 09:00:02,0,,-95.125
3,2024-01-31 09:00:04,1,-80.0,-91.0
"""
LONG = "round,user,report\n1,u2,1\n1,u10,0\n2,u2,0\n10,u2,1\n10,u10,1\n"


def read_log_text(tmp_path, content, name="log.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(path)


def to_matrix(log):
    return log.report_index.to_dense(log.values, np.nan)


def map_rows(text, change):
    head, *rows = text.splitlines()
    return "\n".join([head, *map(change, rows)]) + "\n"


def reverse_rows(text):
    head, *rows = text.splitlines()
    return "\n".join([head, *rows[::-1]]) + "\n"


SAVED = {
    "as is": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "no last line break": str.rstrip,
    "header case": lambda text: (
        text.replace("round,", " Round ,").replace("truth", "TRUTH").replace("user,report", "User ID,Report")
    ),
    "empty rows": lambda text: map_rows(text, lambda row: f"\n{row}\n,,"),
    "rows of spaces": lambda text: map_rows(text, lambda row: f"   \n{row}"),
    "rows of one tab": lambda text: map_rows(text, lambda row: f"\t\n{row}"),
    "title": lambda text: f"Survey, day one\n\n{text}",
    "padded title": lambda text: "Survey" + "," * text.split("\n")[0].count(",") + f"\n{text}",
    "quoted": lambda text: map_rows(text, lambda row: ",".join(f'"{cell}"' for cell in row.split(","))),
    "quoted decimal commas": lambda text: map_rows(
        text, lambda row: ",".join(f'"{cell}"'.replace(".", ",") for cell in row.split(","))
    ),
    "trailing delimiter": lambda text: text.replace("\n", ",\n"),
    "row labels": lambda text: "".join(
        f"{index - 1 if index else ''},{row}\n" for index, row in enumerate(text.splitlines())
    ),
    "out of order": reverse_rows,
    "words": lambda text: (
        text.replace(",1\n", ",Busy\n")
        .replace(",0\n", ",idle\n")
        .replace(",1,-", ",TRUE,-")
        .replace(",0,,", ",false,,")
    ),
    "nan": lambda text: text.replace(",,", ",NaN,"),
    "-inf": lambda text: text.replace(",,", ",-inf,"),
    "typeset minus": lambda text: text.replace(",-", ",\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("saved", [*SAVED, "gzip"])
def test_text_dialects_give_the_same_log(tmp_path, saved):
    change, name = (
        SAVED.get(saved, lambda text: gzip.compress(text.encode())),
        "log.csv.gz" if saved == "gzip" else "log.csv",
    )
    wide, long = read_log_text(tmp_path, change(WIDE), name), read_log_text(tmp_path, change(LONG), name)
    np.testing.assert_array_equal(to_matrix(wide), [[-78.5, -90.25], [np.nan, -95.125], [-80, -91]])
    assert (wide.users, wide.truth.tolist(), wide.holds_bits) == (["north", "south"], [1, 0, 1], False)
    np.testing.assert_array_equal(to_matrix(long), [[1, 0], [0, np.nan], [1, 1]])
    assert (long.users, long.rounds.tolist(), long.holds_bits) == (["u2", "u10"], [1, 2, 10], True)


@pytest.mark.parametrize("column", ["time", "round"])
def test_rows_are_sorted_by_date(tmp_path, column):
    log = read_log_text(tmp_path, f"{column},a,b\n02/03/2024 10:00,1,1\n13/01/2024 10:00,0,1\n")
    assert to_matrix(log)[:, 0].tolist() == [0, 1]


def test_text_column_is_not_a_user(tmp_path):
    with pytest.warns(CrnsimWarning, match="'Remarks' holds no bit or power"):
        assert read_log_text(tmp_path, "time,a,b,Remarks\n,1,0,checked\n,0,0,\n").users == ["a", "b"]
    with pytest.warns(CrnsimWarning, match="'n' holds no bit or power"):
        assert read_log_text(tmp_path, "n,a\n" + "".join(f"{n},-80.5\n" for n in range(30))).users == ["a"]


@given(arrays(float, (6, 4), elements=st.sampled_from([0, 1, np.nan])), st.permutations(range(24)))
def test_reports_are_invariant_to_gaps_and_row_order(cells, order):
    cells[0, 0] = 1
    wide = pd.DataFrame(cells, columns=list("abcd")).rename_axis("round").reset_index()
    for frame in (wide[::-1], wide.melt("round", var_name="user", value_name="report").iloc[order]):
        log = read_log(frame)
        np.testing.assert_array_equal(to_matrix(log), cells)
        np.testing.assert_array_equal(log.report_index.counts, (~np.isnan(cells)).sum(axis=0))


def test_user_names_are_read_as_text(tmp_path):
    assert read_log_text(tmp_path, "round,user,report\n1,007,1\n1,7,0\n1,NA,1\n1,Süd,1\n".encode("cp1252")).users == [
        "007",
        "7",
        "NA",
        "Süd",
    ]


def test_numeric_user_names_are_read_as_text(tmp_path):
    assert read_log_text(tmp_path, "round,user,report\n1,1.1,1\n1,1.10,0\n1,002,1\n").users == ["1.1", "1.10", "002"]


@given(st.sampled_from([np.int8, np.uint8, np.int64]).flatmap(lambda kind: arrays(kind, 5, unique=True)))
def test_round_labels_may_be_any_integers(rounds):
    log = read_log(pd.DataFrame({"round": rounds, "a": np.arange(5) - 90.0}))
    assert (log.rounds.tolist(), (log.values + 90).tolist()) == (sorted(rounds), np.argsort(rounds).tolist())


@pytest.mark.parametrize("saved", ["as is", "empty rows", "words", "nan", "semicolons and decimal commas"])
def test_log_is_invariant_to_chunk_size(tmp_path, monkeypatch, saved):
    texts = SAVED[saved](WIDE), SAVED[saved](LONG + "300,u3,\n70000,u2,0\n")
    whole = [read_log_text(tmp_path, text) for text in texts]
    monkeypatch.setattr("crnsim.readers.text_table._CHUNK_BYTES", 4)
    monkeypatch.setattr("crnsim.readers.text_table._PEEK_LINES", 3)
    for text, expected in zip(texts, whole, strict=True):
        log = read_log_text(tmp_path, text)
        np.testing.assert_array_equal(to_matrix(log), to_matrix(expected))
        np.testing.assert_array_equal(log.truth, expected.truth)
        assert (log.users, log.rounds.tolist()) == (expected.users, expected.rounds.tolist())


def test_unused_categories_are_not_users():
    names = pd.Categorical(["b", "a"], ["b", "gone", "a"])
    assert read_log(pd.DataFrame({"round": 1, "user": names, "report": [0, 1]})).users == ["a", "b"]


def test_user_names_are_unicode_normalised(tmp_path):
    assert read_log_text(tmp_path, "round,user,report\n1,S\u00fcd,1\n2,Su\u0308d,0\n").users == ["Süd"]


def test_frame_equals_its_csv(tmp_path):
    from_file = read_log_text(tmp_path, WIDE)
    for frame in (
        pd.read_csv(tmp_path / "log.csv", parse_dates=["time"]),
        pd.read_csv(tmp_path / "log.csv", index_col="round")[::-1],
    ):
        np.testing.assert_array_equal(to_matrix(read_log(frame)), to_matrix(from_file))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LONG + "2,u2,1\n", ":7: this row has the same user and round as row 4"),
        (WIDE + "3,2024-01-31 09:00:06,1,-80.0,-91.0\n", ":5: this row has the same round as row 4"),
        (WIDE + "4,2024-01-31 09:00:06,1,-8", ":5: this row has 4 cells.*cut short"),
        (LONG + "11,u2,1,0\n", ":7: this row has 4 cells"),
        (LONG + "11,U2,1\n", ":7: 'user' is 'U2', but other rows have 'u2'"),
        ("a,b\n-80.5,-90.5 dBm\n-81.5,-91 dBm\n", ":2: 'b' is '-90.5 dBm', but .* no unit"),
        (LONG + "11,u2,maybe\n", ":7: 'report' is 'maybe'"),
        (LONG + "11,u2,-80.5\n", ":7: 'report' is -80.5, but most reports here are bits"),
        (WIDE.replace("-80.0", "busy"), ":4: 'north' is 'busy', but most reports here are powers"),
        (WIDE.replace("-80.0", "1"), ":4: 'north' is 1, but most reports here are powers"),
        (WIDE.replace(",0,", ",2,"), ":3: 'truth' is 2"),
        ("round,user,report,truth\n1,a,1,1\n1,b,1,0\n", ":3: 'truth' is 0, but an earlier row of its round disagrees"),
        (LONG + "11,,1\n", ":7: 'user' is empty"),
        (LONG + ",u2,1\n", ":7: 'round' is empty"),
        (LONG + '"1,001",u2,1\n', ":7: 'round' is '1,001'"),
        ("time,a,b\n01/02/2024,1,1\n02/01/2024,0,1\n", "day and month could be either way round"),
        ("time,a,b\n23:59:00,1,1\n00:01:00,0,1\n23:58:00,0,1\n", ":3: .*may cross midnight"),
        ("time,user,report\n0.01,a,1\n0.02,b,1\n0.03,c,0\n", "few of its reports share a time"),
        ("a,b,A\n1,0,1\n", ":1: two columns are named 'a'"),
        ('a,b\n1,"0\n0,1\n1,1\n', ":2: a quotation mark"),
        ("user,report\na,1\n", "needs a 'round' column"),
        ("a,b\n", "no rows"),
        ("\n", "is empty"),
        (b"PK\x03\x04\x00\x00\x01\x00\x00", "not a text table"),
    ],
)
def test_ambiguous_log_error_gives_the_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_log_text(tmp_path, content)


def test_truncated_gzip_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_log_text(tmp_path, gzip.compress(LONG.encode())[:-10], "log.csv.gz")
