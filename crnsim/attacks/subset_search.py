"""An exhaustive white-box attack, which queries the defence with every small subset of its users."""

import itertools
import math
from typing import Annotated

import numpy as np
from pydantic import Field

from crnsim.attacks.base import Attack
from crnsim.attacks.context import AttackContext
from crnsim.base.arrays import Bools
from crnsim.base.errors import InputError
from crnsim.base.settings import Search, UserCount
from crnsim.radio.activity import Process

MAX_SUBSETS = 10_000
_MAX_REPORTS_PER_QUERY = 2**20


class SubsetSearch(Attack, name="subset_search"):
    """The attackers report the true state, except where a subset of at most `max_liars` can cause a wrong decision.

    Of the subsets S that cause one, that with the lowest |S| - min(|margin|, max_margin) reports the opposite of the
    true state. The truthful rounds earn the defence's trust. The defence evaluates every subset in every round, so more
    than 10,000 subsets are refused.
    """

    knows = ("truth", "reports", "defence")
    attack_type = "byzantine"
    takes_stacks = True

    max_liars: Annotated[UserCount, Search(1, 4)] = 4
    """The largest number of attackers that falsify in one round."""
    max_margin: Annotated[float, Field(ge=0, le=1e15), Search(0, 20)] = 9.0
    """The wrong margin above which a larger one has no further value. At 0 the smallest subset falsifies."""

    @property
    def has_strength(self) -> bool:
        return self.max_liars > 0

    def run(self, ctx: AttackContext) -> Process:
        subsets = _list_subsets(ctx.users.shape[-1], self.max_liars)
        sizes = subsets.sum(axis=1)
        chunk_size = max(1, _MAX_REPORTS_PER_QUERY // ctx.network.snr_db.size)
        chunks = [subsets[start : start + chunk_size] for start in range(0, len(subsets), chunk_size)]
        while True:
            truth = (yield ctx.sensed()).truth[..., None]
            margins = np.concatenate([ctx.margin_if(truth ^ chunk) for chunk in chunks], axis=-1)[..., None, :]
            costs = sizes - np.minimum(np.abs(margins), self.max_margin)
            # Index 0 is the empty subset, which argmin returns if no subset causes an error.
            best_index = np.where((margins > 0) != truth, costs, np.inf).argmin(axis=-1)
            ctx.report(truth ^ subsets[best_index])


def _list_subsets(attacker_count: int, max_size: int) -> Bools:
    """List the (subsets, attackers) masks with at most `max_size` members, in lexicographic order.

    Raises:
        InputError: if there are more than MAX_SUBSETS.
    """
    sizes = range(min(max_size, attacker_count) + 1)
    for size, subset_count in enumerate(itertools.accumulate(math.comb(attacker_count, size) for size in sizes)):
        if subset_count > MAX_SUBSETS:
            fix = f"Set max_liars to at most {size - 1}, or use" if size > 1 else "Use"
            raise InputError(
                f"subset_search has max_liars={max_size} and {attacker_count} users, which gives more than "
                f"{MAX_SUBSETS:,} subsets to query in each round. {fix} white_box, which samples one subset."
            )
    members = [subset for size in sizes for subset in itertools.combinations(range(attacker_count), size)]
    members.sort(key=lambda subset: [-index for index in subset])
    masks = np.zeros((len(members), attacker_count), bool)
    for mask, subset in zip(masks, members, strict=True):
        mask[list(subset)] = True
    return masks
