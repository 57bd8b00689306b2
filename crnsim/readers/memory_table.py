"""A DataFrame or an array as the value of a setting that otherwise names a file."""

from __future__ import annotations

import hashlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import core_schema

from crnsim.base.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_PLACEHOLDER_PREFIX = "<in-memory table"


class MemoryTable:
    """An immutable copy of a DataFrame or an array, hashed and compared by a digest of its content.

    It pickles with its content. In JSON it is only a placeholder with its shape and digest.
    """

    def __init__(self, data: pd.DataFrame | np.ndarray) -> None:
        import pandas as pd

        from crnsim.readers.array_files import as_frame

        self.is_array = isinstance(data, np.ndarray)
        self._frame = (as_frame(data, "The array") if isinstance(data, np.ndarray) else pd.DataFrame(data)).copy()
        try:
            row_hashes = pd.util.hash_pandas_object(self._frame).to_numpy() if self._frame.size else np.zeros(0)
        except TypeError as error:
            raise InputError(f"has a cell that is neither a number nor text ({error}). Remove its column.") from None
        schema = (self.is_array, list(self._frame.index.names), list(self._frame.dtypes.astype(str).items()))
        self.digest = hashlib.sha256(repr(schema).encode() + row_hashes.tobytes()).hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """Return the content as a copy-on-write frame."""
        return self._frame.copy(deep=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryTable) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        row_count, column_count = self._frame.shape
        return f"{_PLACEHOLDER_PREFIX}, {row_count} x {column_count}, {self.digest[:32]}>"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        serialization = core_schema.plain_serializer_function_ser_schema(repr, when_used="json")
        return core_schema.is_instance_schema(cls, serialization=serialization)


def is_in_memory(value: object) -> bool:
    """Return whether `value` is a DataFrame, a Series, an array or a `MemoryTable`, without importing pandas."""
    pandas = sys.modules.get("pandas")
    is_frame = pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)
    return is_frame or isinstance(value, np.ndarray | MemoryTable)


def wrap_in_memory(value: Any) -> Any:
    """Return a DataFrame, Series or array as a `MemoryTable`, and any other value unchanged.

    Raises:
        InputError: `value` is the placeholder of a stored scenario.
    """
    if isinstance(value, str) and value.startswith(_PLACEHOLDER_PREFIX):
        raise InputError(
            f"was a DataFrame or an array ({value[1:-1]}), whose content a stored scenario does not hold. "
            "Pass the same data again, or save it as a file and give its path."
        )
    is_path_array = isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "OU"
    if isinstance(value, MemoryTable) or is_path_array or not is_in_memory(value):
        return value
    return MemoryTable(value)
