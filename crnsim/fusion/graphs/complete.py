"""The complete graph."""

from collections.abc import Iterable

from crnsim.fusion.graphs.base import Topology
from crnsim.fusion.graphs.ring import Ring
from crnsim.radio.network import Site


class Complete(Topology, name="complete"):
    """Every user linked to every other."""

    same_in_every_network = True

    def links(self, site: Site) -> Iterable[tuple[int, int]]:
        return Ring(reach=site.users).links(site)
