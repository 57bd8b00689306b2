"""The callback through which long computations report their progress."""

from collections.abc import Callable

Progress = Callable[[str, float, float], None]
"""Called with a stage's name, the work done and the total work."""


def silent(stage: str, done: float, total: float) -> None:
    """Ignore a progress update. This is the default Progress callback."""
