"""A table's positive class and its numbers, however they are written."""

import pandas as pd
import pytest

from crnsim import InputError, predict, train
from helpers import FAULTS, figure

LEARNER = "logistic_regression"


@pytest.mark.parametrize("name", ["label_ok_jammed", "label_none_jam"])
def test_recall_is_zero_when_positive_class_is_never_predicted(name, command):
    process = command("train", FAULTS / f"{name}.csv", "--label", "y", "--detector", LEARNER, "--json")
    assert '"test_recall", "value": 0.0' in process.out
    assert "The positive class is 'jamm" in process.err


@pytest.mark.parametrize(
    ("common", "rare"), [("alpha", "beta"), ("zulu", "alpha"), ("not jammed", "jammed"), ("-1", "1")]
)
def test_positive_class_defaults_to_minority_and_can_be_set(common, rare):
    table = pd.read_csv(FAULTS / "label_ok_jammed.csv").replace({"ok": common, "jammed": rare})
    assert train(table, LEARNER, label="y").facts["classes"] == [common, rare]
    assert figure(train(table, LEARNER, label="y", positive=common), "test_recall", LEARNER) == 1


@pytest.mark.parametrize("separators", [",.", ".,", " ,", "'."])
def test_thousands_separators_parse_as_numbers(separators):
    table = pd.read_csv(FAULTS / "rate_thousands.csv")
    table["rate"] = table.rate.str.translate(str.maketrans(",.", separators))
    assert figure(train(table, LEARNER, label="jammed"), "test_accuracy", LEARNER) == pytest.approx(0.965)


def test_numbers_with_units_are_refused_by_their_column():
    table = pd.read_csv(FAULTS / "rate_thousands.csv")
    with pytest.raises(InputError, match=r"'rate' is '1,525.1 kbit/s', but the column seems to hold numbers"):
        train(table.assign(rate=table.rate + " kbit/s"), LEARNER, label="jammed")


def test_gru_matches_linear_model_on_short_table():
    holdout = pd.read_csv(FAULTS / "short_table_holdout.csv")
    linear, recurrent = (
        (
            predict(train(FAULTS / "short_table.csv", name, label="label"), holdout).label.astype(int) == holdout.label
        ).mean()
        for name in (LEARNER, "gru_svm")
    )
    assert recurrent > linear - 0.03
