"""Out-of-sample thresholding of a log's powers, so that no round is scored with a threshold fitted to it."""

import itertools

import numpy as np

from crnsim.base.arrays import Floats
from crnsim.readers.log_record import Log
from crnsim.readers.thresholds import PowerUnit, compute_otsu_threshold, has_enough_idle_rounds, to_oriented_db
from crnsim.sensing.log_calibration import find_block_edges, fit_calibration


def cross_fit_margins_db(log: Log, margins_db: Floats, pfa: float, unit: PowerUnit | None) -> Floats:
    """Compare each block of rounds with thresholds that are fitted to the idle rounds of the other blocks.

    Args:
        log: a log of powers with a truth column.
        margins_db: (reports,) margins over the whole-log thresholds. A receiver with too few idle rounds keeps these,
            since its threshold used no labels.
        pfa: the false-alarm probability at which the thresholds aim.
        unit: of the powers, or None to infer it.

    Returns:
        (reports,) margins in dB, positive for busy.
    """
    index = log.report_index
    is_idle = log.truth == 0
    edges = find_block_edges(~is_idle)
    rows_by_user = index.split(index.rows)
    powers_by_user = index.split(to_oriented_db(log, unit))
    cross_fitted_db = margins_db.copy()
    margins_by_user = index.split(cross_fitted_db)
    for user in np.flatnonzero(has_enough_idle_rounds(log)):
        rows = rows_by_user[user]
        powers_db = powers_by_user[user]
        idle_reports = np.flatnonzero(is_idle[rows])
        offsets = np.unique(np.searchsorted(rows, edges))
        for start, stop in itertools.pairwise(offsets):
            idle_db = powers_db[idle_reports[(idle_reports < start) | (idle_reports >= stop)]]
            threshold_db = fit_calibration(idle_db[:, None], np.zeros(len(idle_db), bool), pfa).thresholds_db[0]
            if np.isnan(threshold_db):
                # This block holds nearly all of the receiver's idle reports, so use a threshold that needs no labels.
                threshold_db = compute_otsu_threshold(powers_db)
            margins_by_user[user][start:stop] = powers_db[start:stop] - np.float32(threshold_db)
    return cross_fitted_db
