"""Python files that a scenario names under `plugins`, and the modules beside them that they import."""

import contextlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from crnsim.base.errors import InputError
from crnsim.base.plugin import Plugin
from crnsim.storage.sources import collect_local_sources, compute_digest, is_library

# Each loaded file's module and those of its helpers, by name, under a digest of all their source.
_modules_by_digest: dict[str, dict[str, ModuleType]] = {}


def load_plugin_file(path: Path) -> Path:
    """Import the Python file at `path`, register the plug-in classes that it defines, and return `path`."""
    # Another file may have taken the same names since this one was imported, and this scenario means these classes.
    for cls in load_plugin_classes(path):
        cls.register()
    return path


def load_plugin_classes(path: Path) -> list[type[Plugin]]:
    """Import the file at `path`, and return the plug-in classes defined in it and in its local imports.

    Modules are cached by a digest of their source, so an edited file is imported again.
    """
    sources = collect_local_sources(path)
    name = "crnsim_plugin_" + compute_digest(b"\0".join(sources.values()))
    if name not in _modules_by_digest:
        _modules_by_digest[name] = _execute_file(name, path, sources)
    sys.modules.update(_modules_by_digest[name])
    return [cls for module in _modules_by_digest[name].values() for cls in _list_plugin_classes(module)]


def is_from_plugin_file(cls: type) -> bool:
    """Return whether `cls` was defined by a file loaded through `plugins`, or by one of its local imports."""
    modules_with_name = (modules.get(cls.__module__) for modules in _modules_by_digest.values())
    return any(module and cls in _list_plugin_classes(module) for module in modules_with_name)


def _list_plugin_classes(module: ModuleType) -> list[type[Plugin]]:
    classes = (value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Plugin))
    return [cls for cls in classes if cls.__module__ == module.__name__]


def _execute_file(name: str, path: Path, sources: dict[str, bytes]) -> dict[str, ModuleType]:
    """Execute the file at `path` as the module `name`. Return its local imports and then itself, by module name."""
    top_level_names = {Path(file).parts[0].removesuffix(".py") for file in sources.keys() - {path.name}}

    def get_local_modules() -> dict[str, ModuleType]:
        modules = sys.modules.copy().items()
        return {
            key: value for key, value in modules if key.partition(".")[0] in top_level_names and not is_library(value)
        }

    for stale_name in get_local_modules():  # Earlier versions, or modules of the same name from other directories.
        del sys.modules[stale_name]
    sys.modules[name] = module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
    module.__file__ = str(path)
    try:
        with _prepend_import_path(path.parent):
            exec(compile(sources[path.name], path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        user_files = {str(path.parent / file) for file in sources}
        locations = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            locations.append((str(error.filename), error.lineno))
        file, line = next((location for location in reversed(locations) if location[0] in user_files), (path, 1))
        raise InputError(f"failed to load. {file}:{line} raised {type(error).__name__}: {error}") from error
    return get_local_modules() | {name: module}


@contextlib.contextmanager
def _prepend_import_path(directory: Path) -> Iterator[None]:
    importlib.invalidate_caches()
    sys.path.insert(0, str(directory))
    # Cached bytecode is validated by size and by mtime in whole seconds, so it could miss an edit.
    previous_setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = previous_setting
        sys.path.remove(str(directory))
