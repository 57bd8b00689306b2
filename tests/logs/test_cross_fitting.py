"""The error rates in `detect`'s summary are out of sample."""

import numpy as np
import pandas as pd

from crnsim import detect
from crnsim.logs.cross_fitting import cross_fit_margins_db
from crnsim.readers.log import read_log
from crnsim.readers.log_settings import LogColumns
from crnsim.readers.thresholds import compute_margins_db


def build_log(truth):
    rng = np.random.default_rng(3)
    powers_db = -90 + rng.normal(size=(len(truth), 5)) + 20 * truth[:, None]
    return pd.DataFrame(powers_db, columns=[*"abcde"]).assign(truth=truth)


def test_summary_counts_false_alarms_that_whole_log_thresholds_hide():
    log = build_log(np.arange(500) // 10 % 2)
    # A fifth of the idle rounds, all in the first block, have a noise floor that the other blocks never show.
    log.loc[(log.index < 100) & (log.truth == 0), [*"abcde"]] += 8
    result = detect(log, "reputation", pfa=0.02)
    assert result.decisions.busy[log.truth == 0].mean() < 0.03
    summary = result.summary().set_index(["arm", "metric"])["value"]
    for arm in ("none", "reputation"):
        assert 0.2 <= summary[arm, "global_pfa"] < 0.22
        assert summary[arm, "global_pd"] == 1


def test_receiver_with_idle_reports_in_one_block_gets_unlabelled_threshold():
    frame = build_log(np.arange(500) // 10 % 2)
    frame.loc[40:, "a"] = np.nan
    log = read_log(frame, LogColumns())
    margins_db = cross_fit_margins_db(log, compute_margins_db(log, 0.1)[0], 0.1, None)
    assert np.array_equal(log.report_index.split(margins_db)[0] > 0, frame.truth[:40] == 1)
