"""Discovery of built-in plug-ins, so that a new one needs only its own file."""

import importlib
import pkgutil

_KERNEL_SUFFIX = "_kernels"


def import_plugin_modules(package_name: str) -> None:
    """Import every module of a package, which registers the plug-in classes that they define.

    Modules named `*_kernels` are skipped: they load numba, so their plug-in imports them on first use.

    Args:
        package_name: the package's dotted name, such as "crnsim.attacks".
    """
    package = importlib.import_module(package_name)
    for module in pkgutil.iter_modules(package.__path__):
        if not module.name.endswith(_KERNEL_SUFFIX):
            importlib.import_module(f"{package_name}.{module.name}")
