"""The shared thread pool. Callers split their work the same way at any thread count, so results never depend on it."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

_MAX_THREADS = 8
_THREAD_NAME_PREFIX = "crnsim-pool"

busy_process_count: Any = SimpleNamespace(value=0)
"""Its `value` is the number of processes that are computing. `processes.py` replaces it with shared memory."""


def count_usable_cores() -> int:
    """Count the CPU cores on which this process may run."""
    return os.process_cpu_count() or 1


@functools.cache
def get_thread_count() -> int:
    """Return the size of the thread pool: OMP_NUM_THREADS if it is set, or else the usable cores, up to eight."""
    configured_count = os.environ.get("OMP_NUM_THREADS", "")
    if configured_count.isdigit():
        return max(1, int(configured_count))
    return min(count_usable_cores(), _MAX_THREADS)


@functools.cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the executor but not its threads.
    return ThreadPoolExecutor(get_thread_count(), thread_name_prefix=_THREAD_NAME_PREFIX)


def _can_use_pool() -> bool:
    """Return whether a core is free and the caller is not a pool thread, for which waiting could deadlock the pool."""
    has_free_core = get_thread_count() > max(1, busy_process_count.value)
    return has_free_core and not threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)


def parallel_map[Item, Outcome](work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """Apply a function to each item on crnsim's thread pool. A nested call runs in the calling thread.

    Args:
        work: a thread-safe function. It gains only if it releases the GIL, as kernels and most of NumPy do.
        items: its arguments.

    Returns:
        The outputs, in the order of `items`.
    """
    if len(items) < 2 or not _can_use_pool():
        return [work(item) for item in items]
    partition_count = min(get_thread_count(), len(items))
    partitions = [items[start::partition_count] for start in range(partition_count)]
    futures = [_get_executor(os.getpid()).submit(list, map(work, partition)) for partition in partitions[1:]]
    outputs = [[work(item) for item in partitions[0]]]
    outputs += [future.result() for future in futures]
    return [outputs[index % partition_count][index // partition_count] for index in range(len(items))]


def prefetch_results[Output](jobs: Iterable[Callable[[], Output]]) -> Iterator[Output]:
    """Yield each job's return value in order, while the thread pool runs the next few jobs."""
    if not _can_use_pool():
        yield from (job() for job in jobs)
        return
    pending: deque[Future[Output]] = deque()
    for job in jobs:
        pending.append(_get_executor(os.getpid()).submit(job))
        if len(pending) > get_thread_count() + 1:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
