"""Pickling users' plug-ins by value: to send them to workers, and to tell when one has changed."""

import contextlib
import inspect
import io
import pickle
import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import cloudpickle

from crnsim.base.errors import PluginError
from crnsim.io.sources import file_of, is_library


@contextlib.contextmanager
def by_value(modules: Iterable[ModuleType | None]) -> Iterator[None]:
    """Within this, what these modules define is pickled whole, unless they are installed."""
    with contextlib.ExitStack() as stack:
        for module in modules:
            if module and not is_library(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def dumps(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise PluginError(
            f"A plug-in cannot be sent to workers: {error}. Define it in a file under `plugins`."
        ) from None


def state_of(kind: type) -> bytes:
    """A class with all that its code reaches in the user's own modules: functions, their defaults, and globals.

    It is for comparing, not for loading. Equal classes in two processes give equal bytes, where that can be had.
    """
    own = (module for name, module in sys.modules.copy().items() if file_of(module) and module.__name__ == name)
    with by_value(own), io.BytesIO() as stream:
        _StablePickler(stream).dump(kind)
        return stream.getvalue()


class _StablePickler(cloudpickle.Pickler):
    """Leaves out what differs from one process to the next: the order of sets, and the ids given to classes."""

    def persistent_id(self, value: Any) -> Any:
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        home = value if isinstance(value, ModuleType) else inspect.getmodule(value) if isinstance(value, type) else None
        if isinstance(value, type | ModuleType) and not (home and is_library(home)):
            members = {name: member for name, member in vars(value).items() if _is_users_own(name, member)}
            # The members go last, as its state, since they may refer back to it.
            return list, ([value.__name__, *getattr(value, "__bases__", ())],), members
        if isinstance(value, io.IOBase):
            return str, (str(getattr(value, "name", "")),)
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and not callable(value) and type(value) not in self.dispatch_table:
            try:
                value.__reduce_ex__(self.proto)
            except TypeError, pickle.PicklingError, RuntimeError:  # Such as a lock or a connection.
                return str, (type(value).__name__,)
        return reduced


def _is_users_own(name: str, member: Any) -> bool:
    if name.startswith("__"):
        return inspect.isfunction(member) and name != "__annotate_func__"
    return name not in ("_abc_impl", "model_config", "model_post_init")
