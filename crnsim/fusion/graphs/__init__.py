"""Neighbour graphs for networks with no fusion centre. Every graph in this directory is registered on import."""

from crnsim.base.discovery import import_plugin_modules
from crnsim.fusion.graphs.base import Topology

__all__ = ["Topology"]

import_plugin_modules(__name__)
