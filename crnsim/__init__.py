"""A discrete-event simulator of cooperative spectrum sensing under attack.

Each name is imported when first used, so that the command line starts quickly. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
