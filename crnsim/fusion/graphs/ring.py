"""The ring graph."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from crnsim.fusion.graphs.base import Topology, check_link_count
from crnsim.radio.network import Site


class Ring(Topology, name="ring"):
    """Users in a circle, each linked to the nearest few on either side: a circulant graph."""

    same_in_every_network = True

    reach: Annotated[int, Field(ge=1)] = 3
    """The number of neighbours on each side of a user."""

    def links(self, site: Site) -> Iterable[tuple[int, int]]:
        steps = range(1, min(self.reach, site.users // 2) + 1)
        check_link_count(site.users * len(steps))
        return [(user, (user + step) % site.users) for user in range(site.users) for step in steps]
