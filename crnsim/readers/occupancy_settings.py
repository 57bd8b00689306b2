"""The settings by which sweep logs and band tables are read."""

from typing import Literal

from crnsim.base.settings import Decibels, OpenProbability, Positive
from crnsim.readers.log_settings import TableSettings

DEFAULT_PFA = 1e-4


class OccupancySettings(TableSettings):
    """How a sweep log's bins become bands, and when a band is busy."""

    low_hz: Positive | None = None
    """Keep only the bins from this frequency up."""
    high_hz: Positive | None = None
    """Keep only the bins below this frequency."""
    band_hz: Positive | None = None
    """Aggregate the bins into bands of this width, by their mean power. By default each bin is a band."""
    pfa: OpenProbability = DEFAULT_PFA
    """The probability that a reading of noise counts as busy. The threshold follows from it and the measured noise."""
    margin_db: Decibels | None = None
    """Instead of pfa: a band is busy this far above the 10th percentile of all the readings."""
    threshold_db: Decibels | None = None
    """Instead of pfa: the power above which a band is busy, in the log's own dB."""
    unit: Literal["db", "linear"] | None = None
    """The unit of the powers. By default they are in dB if any is negative, and linear if they are below 1."""
    busy_value: Literal[0, 1] = 1
    """The value that means busy in a table of bits."""

    def get_unused_fields(self) -> dict[str, str]:
        if self.threshold_db is not None:
            return dict.fromkeys(("margin_db", "pfa"), "threshold_db is given")
        return {} if self.margin_db is None else {"pfa": "margin_db is given"}
