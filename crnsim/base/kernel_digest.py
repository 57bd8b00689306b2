"""A digest of everything that numba compiles into a kernel.

numba validates a cached kernel against its own source file only, although the machine code also contains the
kernels, subroutines and global constants that the kernel uses from other files.
"""

import enum
import hashlib
import inspect
import numbers
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Their functions are identified by name. numba's cache index already records its own version.
_OPAQUE_PACKAGES = frozenset({"numba", "llvmlite", "numpy", "scipy", *sys.stdlib_module_names})


def compute_kernel_digest(function: FunctionType, argument_types: Iterable[Any]) -> str:
    """Compute a digest that changes whenever the machine code of one specialisation of a kernel would.

    Args:
        function: the kernel's Python function. Its globals are read now, as numba reads them when it compiles.
        argument_types: the numba types of its arguments.

    Returns:
        16 hexadecimal digits, equal across processes for equal code and constants.
    """
    hasher = _DependencyHasher()
    hasher.add_function(function)
    for argument_class in _iter_argument_classes(argument_types):
        hasher.add_value(argument_class)
    return hasher.sha256.hexdigest()[:16]


def _iter_argument_classes(numba_types: Iterable[Any]) -> Iterator[type]:
    """Yield the classes that define the arguments' layout: extension types, named tuples and enumerations."""
    for numba_type in numba_types:
        yield getattr(numba_type, "instance_class", type(numba_type))
        yield from _iter_argument_classes(getattr(numba_type, "types", ()))


def _iter_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_objects(constant)


def _is_opaque(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _OPAQUE_PACKAGES


class _DependencyHasher:
    """Hashes functions and, transitively, the values that they reference."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self._visited: set[Any] = set()

    def add_function(self, function: FunctionType) -> None:
        if not self._mark_visited(function):
            return
        # The source covers what bytecode does not reach, such as an overload registered beside the function.
        self._add_source(function.__code__.co_filename)
        code_objects = list(_iter_code_objects(function.__code__))
        names = tuple(sorted({name for code in code_objects for name in code.co_names}))
        for code in code_objects:
            self.add_value((code.co_code, code.co_names, code.co_consts))
        self.add_value(function.__defaults__)
        for cell in function.__closure__ or ():
            self.add_value(cell.cell_contents, names)
        self._add_members(function.__globals__, names)

    def add_value(self, value: Any, attribute_names: tuple[str, ...] = ()) -> None:
        """Hash a value. Of a module, only the attributes in `attribute_names` are hashed."""
        match value:
            case ModuleType():
                self._add_text(value.__name__)
                if not _is_opaque(value.__name__) and self._mark_visited((value, attribute_names)):
                    self._add_members(vars(value), attribute_names)
            case FunctionType() if not _is_opaque(value.__module__):
                self._add_text(value.__name__)
                self.add_function(value)
            case type():
                self._add_class(value)
            case np.ndarray():
                self._add_text(f"{value.dtype} {value.shape}")
                self.sha256.update(value.tobytes())
            case tuple():
                self._add_class(type(value))
                self._add_text(str(len(value)))
                for item in value:
                    self.add_value(item)
            case frozenset():
                self._add_text(str(sorted(map(repr, value))))
            case numbers.Number() | str() | bytes() | np.generic() | np.dtype() | enum.Enum() | slice() | range():
                self._add_text(repr(value))
            case _ if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # A kernel, intrinsic or ufunc.
                self.add_value(wrapped)
            case _:
                self._add_text(str(getattr(value, "__name__", type(value).__name__)))

    def _add_class(self, cls: type) -> None:
        self._add_text(cls.__name__)
        if _is_opaque(cls.__module__) or not self._mark_visited(cls):
            return
        self._add_source(getattr(sys.modules.get(cls.__module__), "__file__", None))
        self.add_value(getattr(cls, "_fields", None))
        self.add_value(tuple(getattr(cls, "_field_defaults", {}).items()))
        self.add_value(tuple(getattr(cls, "__members__", {}).values()))

    def _add_members(self, namespace: dict[str, Any], names: tuple[str, ...]) -> None:
        for name in names:
            if name in namespace:
                self._add_text(name)
                self.add_value(namespace[name], names)

    def _add_source(self, filename: str | None) -> None:
        if filename and self._mark_visited(filename) and Path(filename).is_file():
            self.sha256.update(Path(filename).read_bytes())

    def _add_text(self, text: str) -> None:
        self.sha256.update(text.encode() + b"\0")

    def _mark_visited(self, key: Any) -> bool:
        """Record `key`, and return whether this is its first visit."""
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new
