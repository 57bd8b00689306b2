"""Averaging over a graph, and the robustness that W-MSR needs of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from crnsim.base.arrays import Floats
from crnsim.base.errors import InputError

if TYPE_CHECKING:
    import networkx as nx

_MAX_NODES = 13


def metropolis_weights(graph: nx.Graph) -> Floats:
    """Compute the Metropolis averaging matrix of an undirected graph.

    w_ij = 1 / (1 + max(d_i, d_j)) on each link, where d is the degree. The diagonal makes each row sum to 1.

    Returns:
        (nodes, nodes) weights, in the order of `graph.nodes`.
    """
    import networkx as nx

    links = nx.to_numpy_array(graph, weight=None)
    degrees = links.sum(axis=1)
    weights = links / (1 + np.maximum.outer(degrees, degrees))
    return weights + np.diag(1 - weights.sum(axis=1))


def consensus_rate(weights: Floats) -> float:
    """Compute the factor by which disagreement shrinks in each averaging step: the spectral radius of W - 11'/n.

    Args:
        weights: the (n, n) averaging matrix W.
    """
    return float(np.abs(np.linalg.eigvals(weights - 1 / len(weights))).max())


def is_robust(graph: nx.Graph, r: int, s: int = 1) -> bool:
    """Return whether `graph` is (r, s)-robust, after LeBlanc and others (2013), by checking every pair of node sets.

    W-MSR tolerates F attackers in total if and only if the graph is (F + 1, F + 1)-robust.

    Raises:
        InputError: if the graph has more than 13 nodes.
    """
    import networkx as nx

    if len(graph) > _MAX_NODES:
        raise InputError(f"The graph has {len(graph)} nodes, but robustness can be checked for {_MAX_NODES} at most.")
    sets = np.arange(1, 2 ** len(graph))
    members = (sets[:, None] >> np.arange(len(graph))) % 2 == 1
    reachable = (members & (~members @ nx.to_numpy_array(graph, weight=None) >= r)).sum(axis=1)
    is_partly_reachable = reachable < members.sum(axis=1)
    sets = sets[is_partly_reachable]
    reachable = reachable[is_partly_reachable]
    return not any(
        ((sets & subset == 0) & (reachable + reachable_count < s)).any()
        for subset, reachable_count in zip(sets, reachable, strict=True)
    )
