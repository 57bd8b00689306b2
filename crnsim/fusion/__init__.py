"""Fusion rules, which combine reports into one decision. Every rule in this directory is registered on import."""

from crnsim.base.discovery import import_plugin_modules

import_plugin_modules(__name__)
