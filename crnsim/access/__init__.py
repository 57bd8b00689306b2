"""Channel access: policies, traffic and secondary links. Every policy in this directory is registered on import."""

from crnsim.base.discovery import import_plugin_modules

import_plugin_modules(__name__)
