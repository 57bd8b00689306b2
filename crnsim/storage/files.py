"""Atomic file writes, which never corrupt or silently overwrite an existing file."""

import contextlib
import itertools
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from crnsim.base.errors import InputError

_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)


def sanitise_file_name(text: str) -> str:
    """Convert user-supplied `text` to a file name of about 60 characters at most that is valid on every platform."""
    name = re.sub(r"[^\w-]+", "_", text).strip("_-")[:60] or "result"
    return f"{name}_" if _RESERVED_ON_WINDOWS.fullmatch(name) else name


def _make_temporary_path(directory: Path) -> Path:
    return directory / f".{secrets.token_hex(6)}.partial"


def check_writable(directory: Path) -> None:
    """Create `directory` and write a probe file in it, so that a job fails before it starts and not at its end.

    Raises:
        InputError: if the directory cannot be created or written to.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        probe = _make_temporary_path(directory)
        try:
            probe.write_bytes(b"probe")
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to the directory {directory}: {error.strerror}. Choose another.") from None


def check_unused(path: Path) -> None:
    """Check, before a job starts, that its output file can be created at `path`.

    Raises:
        InputError: if `path` exists, or its directory is not writable.
    """
    if path.exists():
        raise _make_exists_error(path)
    check_writable(path.parent)


def _make_exists_error(path: Path) -> InputError:
    return InputError(f"{path} already exists, and crnsim overwrites no result. Choose another name, or delete it.")


@contextlib.contextmanager
def create_temporary_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, to write and then pass to `publish_file`.

    The temporary file is removed on exit. An OSError is raised again with `path` as its file name.
    """
    temporary = _make_temporary_path(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def publish_file(temporary: Path, path: Path, *, if_exists: str = "refuse") -> Path:
    """Flush a complete temporary file to disk, and atomically give it its final name.

    Args:
        temporary: the file, from `create_temporary_file`.
        path: the final name.
        if_exists: what to do if `path` exists: "refuse", "replace", or "number" to use the first unused name of
            name-2, name-3 and so on.

    Returns:
        The path that was used.

    Raises:
        InputError: if `path` exists and `if_exists` is "refuse".
    """
    with temporary.open("rb+") as file:
        os.fsync(file.fileno())
    if if_exists == "replace":
        return temporary.replace(path)
    for number in itertools.count(1):
        candidate = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
        if _try_link(temporary, candidate):
            return candidate
        if if_exists == "refuse":
            break
    raise _make_exists_error(path)


def _try_link(temporary: Path, path: Path) -> bool:
    """Give `temporary` the name `path` unless that exists, and return whether it did."""
    try:
        os.link(temporary, path)  # Unlike a rename, it fails if another process created `path` first.
    except FileExistsError:
        return False
    except OSError:  # The file system has no hard links.
        if path.exists():
            return False
        temporary.rename(path)
    return True


def write_file(path: Path, content: bytes | str, *, if_exists: str = "refuse") -> Path:
    """Write `content` (UTF-8 if it is text) atomically, and return its path. See `publish_file` for `if_exists`."""
    with create_temporary_file(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        return publish_file(temporary, path, if_exists=if_exists)
