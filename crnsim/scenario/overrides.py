"""Dotted keys, such as attacks.0.probability, and the application of changes through them."""

import functools
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from crnsim.base.errors import InputError, KeyPath, format_path, suggest_choice
from crnsim.base.plugin import Plugin
from crnsim.base.settings import Settings


def parse_key_path(key: str) -> KeyPath:
    """Parse a dotted key: both attacks.0.mode and attacks[0].mode give ("attacks", 0, "mode")."""
    parts = re.sub(r"\[(\d+)\]", r".\1", str(key).strip()).split(".")
    if not all(parts):
        raise InputError(f"'{key}' is not a key. Write one as network.malicious_users or attacks.0.probability.")
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def are_paths_nested(first: KeyPath, second: KeyPath) -> bool:
    """Return whether one key path equals, or is a prefix of, the other."""
    return first[: len(second)] == second[: len(first)]


def apply_changes(node: Any, changes: Mapping[KeyPath, Any], parent_path: KeyPath = ()) -> Any:
    """Return a copy of a configuration tree with some values replaced. `node` is not modified.

    Args:
        node: a settings object, mapping, sequence or scalar.
        changes: the new values, by path relative to `node`.
        parent_path: the path of `node` in the scenario, for error messages.

    Returns:
        The new tree. Blocks on a changed path become plain dicts and lists; the others are shared with `node`.
    """
    node = changes.get((), node)
    changes_by_child: dict[Any, dict[KeyPath, Any]] = {}
    for path, value in changes.items():
        if path:
            key = _resolve_index(node, path[0], parent_path) if isinstance(node, list | tuple) else path[0]
            changes_by_child.setdefault(key, {})[path[1:]] = value
    if not changes_by_child:
        return node
    if isinstance(node, list | tuple):
        return [
            apply_changes(item, changes_by_child.get(index, {}), (*parent_path, index))
            for index, item in enumerate(node)
        ]
    if ("type",) in changes and isinstance(node, Plugin):
        config: dict[Any, Any] = _select_compatible_fields(node, changes[("type",)])
    else:
        config = _to_mapping(node)
    for key, child_changes in changes_by_child.items():
        default = getattr(node, str(key), None) if isinstance(node, Settings) else None
        config[key] = apply_changes(config.get(key, default), child_changes, (*parent_path, key))
    return config


def get_nested_value(config: Any, path: Sequence[str | int]) -> Any:
    """Return the value at `path` in the nested dicts and lists of `config`."""
    return functools.reduce(operator.getitem, path, config)


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Return a copy of nested mappings and sequences, as dicts and lists, with `function` applied to every leaf."""
    if isinstance(value, Mapping):
        return {key: map_leaves(item, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, function) for item in value]
    return function(value)


def _to_mapping(node: Any) -> dict[Any, Any]:
    if isinstance(node, Settings):
        return node.stated()
    if isinstance(node, Mapping):
        return dict(node)
    if isinstance(node, str):
        return {"type": node}
    return {}


def _select_compatible_fields(plugin: Plugin, new_type: Any) -> dict[str, Any]:
    """Return the explicit fields of `plugin` that the plug-in type `new_type` also has."""
    try:
        fields = plugin.find(new_type).model_fields
    except InputError, TypeError:
        return plugin.stated()
    return {key: value for key, value in plugin.stated().items() if key in fields}


def _resolve_index(items: list[Any] | tuple[Any, ...], key: str | int, parent_path: KeyPath) -> int:
    """Return the index in `items` that `key` refers to: an integer index, or an item's unique name or type."""
    if isinstance(key, int):
        if key >= len(items):
            raise InputError(
                f"does not exist: {format_path(parent_path)} has {len(items)} entries, counted from 0.",
                (*parent_path, key),
            )
        return key
    names = [_get_item_name(item) for item in items]
    if names.count(key) != 1:
        fix = (
            suggest_choice(key, [*filter(None, names), *map(str, range(len(items)))])
            if key not in names
            else "Use an index."
        )
        raise InputError(f"is a list, in which '{key}' names no single entry. {fix}", parent_path)
    return names.index(key)


def _get_item_name(item: Any) -> str:
    if isinstance(item, Mapping):
        return str(item.get("name") or item.get("type", ""))
    return item if isinstance(item, str) else getattr(item, "name", None) or getattr(item, "type_name", "")
