"""The source file of a scenario, which gives validation errors their file name and line number."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from crnsim.base.errors import InputError, KeyPath
from crnsim.base.messages import convert_validation_error
from crnsim.scenario.overrides import are_paths_nested
from crnsim.scenario.yaml_text import LineNumbers


@dataclass(frozen=True)
class Origin:
    """The source of a scenario. It is ignored when scenarios are compared.

    Attributes:
        file: the YAML file, or None for a scenario built in Python.
        line_numbers: the line of each key in that file.
        overridden_paths: the keys whose values were changed after the file was read.
    """

    file: Path | None = field(default=None, compare=False)
    line_numbers: LineNumbers = field(default_factory=dict, compare=False)
    overridden_paths: tuple[KeyPath, ...] = field(default=(), compare=False)

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefix `file:line` to any validation error raised in the block, unless its key was overridden."""
        try:
            yield
        except (InputError, ValidationError) as raised:
            error = convert_validation_error(raised) if isinstance(raised, ValidationError) else raised
            is_overridden = any(are_paths_nested(error.path, path) for path in self.overridden_paths)
            if self.file is None or not error.path or is_overridden:
                raise error from None
            raise InputError(f"{self._format_location(error.path)}: {error}") from None

    def _format_location(self, path: KeyPath) -> str:
        """Return `file:line` for the longest prefix of `path` that the file contains, or only the file name."""
        for length in range(len(path), 0, -1):
            if path[:length] in self.line_numbers:
                return f"{self.file}:{self.line_numbers[path[:length]]}"
        return str(self.file)
