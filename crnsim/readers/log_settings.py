"""The settings by which tables and logs are read."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator
from pydantic.json_schema import SkipJsonSchema

from crnsim.base.errors import InputError
from crnsim.base.settings import File, Positive, Settings, resolve_path
from crnsim.readers.memory_table import MemoryTable, wrap_in_memory

Column = Annotated[str, Field(coerce_numbers_to_str=True)]
"""A column's name, or its position from 1. The last is -1."""

_NON_TABLE_NAME = re.compile(
    r"[.~].*|(readme|licen[cs]e).*|.*\.(md|html|pdf|png|ya?ml|json|py|m|h5|ini|db)", re.IGNORECASE
)


def list_table_files(directory: Path) -> list[Path]:
    """Return the directory's files in order, without hidden files, documents and code."""
    files = sorted(path for path in directory.iterdir() if path.is_file() and not _NON_TABLE_NAME.fullmatch(path.name))
    if not files:
        raise InputError(f"{directory} is a directory that holds no table. Name a file.")
    return files


def _to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _expand_directory(value: Any) -> Any:
    return list_table_files(path) if isinstance(value, str | Path) and (path := resolve_path(value)).is_dir() else value


def _get_source_tag(value: Any) -> str:
    if isinstance(value, MemoryTable):
        return "<memory>"
    return "<list>" if isinstance(value, list | tuple) else "<one>"


_OneFile = Annotated[File, Tag("<one>")]
_FileList = Annotated[tuple[File, ...], Field(min_length=1), Tag("<list>")]
_InMemory = Annotated[MemoryTable, SkipJsonSchema(), Tag("<memory>")]

Files = Annotated[
    _OneFile | _FileList | _InMemory,
    Discriminator(_get_source_tag),
    BeforeValidator(_expand_directory),
    BeforeValidator(wrap_in_memory),
]
"""A file, a list of files or a directory; in Python also a DataFrame or an array."""

TableFile = Annotated[
    _OneFile | _InMemory,
    Discriminator(lambda value: "<memory>" if isinstance(value, MemoryTable) else "<one>"),
    BeforeValidator(wrap_in_memory),
]
"""One file; in Python also a DataFrame or an array."""

type StoredSource = Path | tuple[Path, ...] | MemoryTable
"""The validated value of a `Files` or `TableFile` field."""


class TableSettings(Settings):
    """The options for parsing a file as a table. Unset options are inferred, and reported to the user."""

    sheet: Column | None = None
    """A workbook's sheet, or the variable of a .mat or .npz file."""
    header: bool | None = None
    """Whether the first row names the columns. If not, they are numbered from 1."""
    users_along_rows: bool | None = None
    """Whether each row of the file is what would usually be a column."""
    missing: float | Literal["none"] | None = None
    """The number that marks a lost reading, or none if every number is a reading."""

    @model_validator(mode="before")
    @classmethod
    def _wrap_array(cls, fields: Any) -> Any:
        """Wrap an array before `Settings` converts it to a list, which drops its mask and its field names."""
        if not isinstance(fields, dict):
            return fields
        array_keys = [key for key in ("file", "calibration") if isinstance(fields.get(key), np.ndarray)]
        return fields | {key: wrap_in_memory(fields[key]) for key in array_keys}


class TruthColumns(TableSettings):
    """The columns that give the band's state over time, each by its name or its position from 1."""

    round: Column | None = None
    """The column that numbers the rounds."""
    time: Column | None = None
    """The column of times."""
    truth: Column | None = None
    """The column that says whether the licensed user was on."""


class LogColumns(TruthColumns):
    """The options for reading a sensing log. Unset options are inferred from the columns' names and cells."""

    layout: Literal["wide", "long"] | None = None
    """A column per user, or a row per report."""
    user: Column | None = None
    """In a long log, the column that names the user."""
    report: Column | None = None
    """In a long log, the column of bits or powers."""
    ignore: Annotated[tuple[Column, ...], BeforeValidator(_to_list)] = ()
    """Columns to leave out."""
    round_s: Positive | None = None
    """Gather the readings into rounds of this length, in seconds or in the time column's own unit."""
    busy_when: Literal["high", "low"] | None = None
    """Whether high readings mean busy, as powers do, or low ones, as C/N0 does. Inferred from the truth."""
