"""The AND rule."""

from typing import Any

from crnsim.fusion.counting import CountingRule


class And(CountingRule, name="and"):
    """Busy if all n trusted reports are busy: the n-out-of-n rule."""

    stateless = True
    takes_stacks = True

    def needed(self, voters: Any) -> Any:
        return voters
