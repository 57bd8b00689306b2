"""How often each band of one receiver's log is busy."""

from pathlib import Path
from typing import Any

import numpy as np

from crnsim.base.arrays import ratio
from crnsim.metrics.intervals import Estimate
from crnsim.readers.occupancy import read_occupancy
from crnsim.readers.occupancy_settings import OccupancySettings
from crnsim.readers.reader import Source
from crnsim.results.kinds import Occupancy
from crnsim.results.summary import build_summary_group, build_table_group


def occupancy(log: Source, **keys: Any) -> Occupancy:
    """Measure how often each band of one receiver's log is busy.

    Args:
        log: from rtl_power, soapy_power, hackrf_sweep or rtl_power_fftw; or a table with a column per band.
        keys: low_hz, high_hz, band_hz, pfa, margin_db, threshold_db, unit and busy_value, as under a scenario's
            `bands`; and sheet, header, users_along_rows and missing, as for `detect`.

    Returns:
        The occupancy and the threshold of each band, and the state of each reading.

    Raises:
        InputError: if the log cannot be read, or a key cannot take effect on it.
    """
    band_log = read_occupancy(log, OccupancySettings(**keys))
    busy_counts = np.count_nonzero(band_log.busy > 0, axis=0)
    reading_counts = np.count_nonzero(band_log.busy >= 0, axis=0)
    table: dict[str, Any] = {"band": band_log.names}
    waterfall: dict[str, Any] = {"busy": (("round", "band"), band_log.busy)}
    if sweeps := band_log.sweeps:
        table |= {"low_hz": sweeps.low_hz, "high_hz": sweeps.low_hz + sweeps.width_hz}
        if sweeps.times_s is not None:
            waterfall["time_s"] = ("round",), sweeps.times_s - sweeps.times_s[0]
    table |= {"occupancy": ratio(busy_counts, reading_counts), "readings": reading_counts}
    if band_log.power_db is not None:
        waterfall["power_db"] = ("round", "band"), band_log.power_db
        table["threshold_db"] = band_log.threshold_db
    summary = {("none", "busy_share"): Estimate(ratio(busy_counts.sum(), reading_counts.sum()), *np.full(2, np.nan))}
    metadata = {
        "name": Path(band_log.source).name.partition(".")[0],
        "log": band_log.source,
        "guesses": list(band_log.notes),
        "columns": {"bands": list(table)},
    }
    return Occupancy(
        metadata, {"summary": build_summary_group(summary), "bands": build_table_group(table), "waterfall": waterfall}
    )
