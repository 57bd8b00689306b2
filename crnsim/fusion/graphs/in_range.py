"""The graph of users within radio range of each other."""

from collections.abc import Iterable

from crnsim.base.errors import InputError
from crnsim.fusion.graphs.base import GRAPH_KEY, Topology, check_link_count
from crnsim.radio.geometry import Length
from crnsim.radio.network import Site


class InRange(Topology, name="in_range"):
    """Links every pair of users within `range_m` of each other: a geometric graph. It needs network.geometry."""

    range_m: Length = 500.0
    """The maximum distance between linked users, in metres."""

    def links(self, site: Site) -> Iterable[tuple[int, int]]:
        from scipy.spatial import KDTree

        if site.positions_m is None:
            raise InputError("is in_range, but the users have no positions. Add network.geometry.", GRAPH_KEY)
        tree = KDTree(site.positions_m)
        check_link_count((tree.count_neighbors(tree, self.range_m) - site.users) / 2)
        return sorted(tree.query_pairs(self.range_m))
