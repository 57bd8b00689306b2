"""The source code on which a plug-in's behaviour depends: the user's Python files, and crnsim's."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

from crnsim.base.registry import SHIPPED_PACKAGES


def compute_digest(content: bytes) -> str:
    """Compute the first 32 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:32]


def get_source_file(module: ModuleType | None) -> Path | None:
    """Return the path from which `module` was loaded, or None if that is not an existing file."""
    filename = vars(module).get("__file__") if module else None
    return Path(filename) if filename and Path(filename).is_file() else None


def is_library(module: ModuleType) -> bool:
    """Return whether `module` belongs to the standard library, crnsim or an installed package."""
    if module.__name__.partition(".")[0] in SHIPPED_PACKAGES or module.__name__ in sys.builtin_module_names:
        return True
    path = get_source_file(module)
    if path is None:
        return False
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))


def collect_local_sources(path: Path) -> dict[str, bytes]:
    """Read a Python file and, transitively, the modules in its directory that it imports.

    Returns:
        Each file's content, by its path relative to that directory.
    """
    sources = {}
    pending_files = [path]
    while pending_files:
        file = pending_files.pop()
        relative_path = file.relative_to(path.parent).as_posix()
        if relative_path in sources:
            continue
        sources[relative_path] = file.read_bytes()
        for name in _parse_imported_names(sources[relative_path]):
            if name not in SHIPPED_PACKAGES:
                pending_files += _find_module_files(path.parent, name)
    return sources


def collect_module_sources(module: ModuleType) -> bytes:
    """Concatenate the source of `module`, if it has any, and of the user-defined modules that it references."""
    definitions = filter(_is_definition, list(vars(module).values()))
    dependencies = {other for other in map(inspect.getmodule, definitions) if other and not is_library(other)}
    paths = sorted(filter(None, map(get_source_file, {module, *dependencies})))
    return b"".join(source for path in paths for source in collect_local_sources(path).values())


@functools.cache
def compute_package_digest() -> str:
    """Compute a digest of crnsim's source, which a checkout may change without changing its version."""
    specs = filter(None, map(importlib.util.find_spec, SHIPPED_PACKAGES))
    directories = [Path(directory) for spec in specs for directory in spec.submodule_search_locations or ()]
    return compute_digest(
        b"".join(path.read_bytes() for directory in directories for path in sorted(directory.rglob("*.py")))
    )


def _is_definition(value: Any) -> bool:
    return isinstance(value, type | ModuleType | property) or inspect.isroutine(value)


def _find_module_files(directory: Path, name: str) -> list[Path]:
    module_file = directory / f"{name}.py"
    if module_file.is_file():
        return [module_file]
    package_directory = directory / name
    return sorted(package_directory.rglob("*.py")) if package_directory.is_dir() else []


@functools.lru_cache(maxsize=256)
def _parse_imported_names(source: bytes) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:  # Executing the file reports the error with its line number.
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return sorted({name.partition(".")[0] for name in names})
