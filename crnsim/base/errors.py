"""The errors that are shown to the user as a single message."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator

KeyPath = tuple[str | int, ...]


class CrnsimError(Exception):
    """An error that the user can fix. The command line prints it and exits with status 2."""


class InputError(CrnsimError, ValueError):
    """An invalid setting or input file.

    Args:
        problem: the message. With a `path`, it continues a sentence that starts with the key's name.
        path: the invalid scenario key, from which the file and line are found.
    """

    def __init__(self, problem: str, path: KeyPath = ()) -> None:
        super().__init__(problem, path)
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return f"{format_path(self.path)} {self.problem}" if self.path else self.problem


class PluginError(CrnsimError):
    """A plug-in raised an exception or returned invalid output."""


class CrnsimWarning(UserWarning):
    """A condition that does not stop a run, but may affect how its results are interpreted."""


def format_path(path: KeyPath) -> str:
    """Format a key path: ("attacks", 0, "mode") gives attacks[0].mode."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def suggest_choice(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `word`, or lists all `choices` if none is close."""
    choices = sorted(choices)
    if matches := difflib.get_close_matches(str(word).lower(), choices, n=1):
        return f"Did you mean '{matches[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."


@contextlib.contextmanager
def prefix_error_path(*path: str | int) -> Iterator[None]:
    """Prepend `path` to the key path of any InputError raised in the `with` block."""
    try:
        yield
    except InputError as error:
        raise InputError(error.problem, (*path, *error.path)) from None
