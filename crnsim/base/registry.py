"""The registry of plug-in classes, by family and type name. Entry points are imported on first use."""

import functools
import importlib
from typing import Any

from crnsim.base.errors import InputError, PluginError, suggest_choice
from crnsim.base.messages import format_value

SHIPPED_PACKAGES = ("crnsim", "crnsim_detectors")
CLASSES: dict[str, dict[str, type[Any]]] = {}


def is_shipped(cls: type) -> bool:
    """Return whether `cls` is defined in one of crnsim's packages."""
    return cls.__module__.partition(".")[0] in SHIPPED_PACKAGES


def register_class(cls: type[Any]) -> None:
    """Register a plug-in class under its type name. A built-in class never replaces a registered one."""
    classes = CLASSES.setdefault(cls.family, {})
    if cls.type_name not in classes or not is_shipped(cls):
        classes[cls.type_name] = cls


def list_type_names(family: type[Any]) -> list[str]:
    """Return the sorted type names of a plug-in family, registered or offered by an entry point."""
    return sorted({*_get_registered_classes(family), *read_entry_points(family.entry_point_group)})


def find_class(family: type[Any], name: str) -> type[Any]:
    """Return the class of `family` with the type name `name`, importing its entry point if necessary.

    Raises:
        InputError: no class has that name.
        PluginError: the entry point cannot be imported.
    """
    classes = _get_registered_classes(family)
    if name not in classes and (target := read_entry_points(family.entry_point_group).get(name)):
        module_name, _, attribute = target.partition(":")
        try:
            classes[name] = getattr(importlib.import_module(module_name), attribute)
        except Exception as error:
            raise PluginError(f"The {family.family} '{name}' ({target}) failed to load: {error!r}") from error
    if name not in classes:
        suggestion = suggest_choice(name, list_type_names(family))
        raise InputError(f"is {format_value(name)}, which is no known {family.family}. {suggestion}")
    return classes[name]


@functools.cache
def read_entry_points(group: str) -> dict[str, str]:
    """Return the "module:attribute" target of each installed entry point in `group`, by name."""
    from importlib.metadata import entry_points

    return {entry_point.name: entry_point.value for entry_point in entry_points(group=group)}


def _get_registered_classes(family: type[Any]) -> dict[str, type[Any]]:
    if family.built_in_package:
        importlib.import_module(family.built_in_package)
    return CLASSES.setdefault(family.family, {})
