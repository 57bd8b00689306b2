"""The k-out-of-n rule."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from crnsim.base.errors import InputError
from crnsim.base.settings import Probability
from crnsim.fusion.counting import CountingRule
from crnsim.fusion.vote import TIE


class KOfN(CountingRule, name="k_of_n"):
    """Busy if at least k trusted reports are busy, or all of them if there are fewer than k.

    A detector's weights are scaled to a mean of 1, and count as votes.
    """

    stateless = True
    takes_stacks = True
    takes_weights = True

    k: Annotated[int, Field(ge=1)] | None = None
    """The number of busy votes required, regardless of the number of trusted users."""
    share: Probability | None = None
    """Instead of k: the required fraction of the trusted reports, rounded up to a whole vote."""

    @model_validator(mode="after")
    def _validate_k_or_share(self) -> Self:
        if self.k is None and self.share is None:
            raise InputError("is missing. Give it, or share.", ("k",))
        if self.k is not None and self.share is not None:
            raise InputError("is given beside k. Remove one of them, or set it to null.", ("share",))
        return self

    def needed(self, voters: Any) -> Any:
        return np.minimum(self.k or np.maximum(np.ceil(voters * self.share - TIE), 1), voters)

    def check_users(self, users: int) -> None:
        if self.k and self.k > users:
            raise InputError(f"is {self.k}, but there are only {users} users. Lower it.", ("k",))
