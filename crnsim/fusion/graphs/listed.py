"""A graph given by its list of links."""

from collections.abc import Iterable

from crnsim.base.settings import UserCount
from crnsim.fusion.graphs.base import Topology
from crnsim.radio.network import Site


class Listed(Topology, name="links"):
    """A graph with an explicit list of links."""

    same_in_every_network = True

    pairs: tuple[tuple[UserCount, UserCount], ...]
    """The links, as pairs of zero-based user indices."""

    def links(self, site: Site) -> Iterable[tuple[int, int]]:
        return self.pairs
