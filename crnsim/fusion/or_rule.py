"""The OR rule."""

from typing import Any

import numpy as np

from crnsim.fusion.counting import CountingRule


class Or(CountingRule, name="or"):
    """Busy if any of the n trusted reports is busy: the 1-out-of-n rule."""

    stateless = True
    takes_stacks = True

    def needed(self, voters: Any) -> Any:
        return np.minimum(voters, 1)
