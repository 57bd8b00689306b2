"""The majority rule."""

from typing import Any

from crnsim.fusion.counting import CountingRule
from crnsim.fusion.vote import TIE


class Majority(CountingRule, name="majority"):
    """Busy if more than half of the trusted reports, or of their total weight, are busy. A tie is idle."""

    stateless = True
    takes_stacks = True
    takes_weights = True

    def needed(self, voters: Any) -> Any:
        return voters / 2 + 2 * TIE
