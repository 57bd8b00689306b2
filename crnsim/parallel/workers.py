"""A Dask client: the user's own, or one on local processes that listen on loopback only, behind TLS."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any

from crnsim.base.errors import CrnsimWarning, InputError
from crnsim.base.threads import count_usable_cores

if TYPE_CHECKING:
    from distributed import Client

_MAX_WORKERS = 512
_CONNECT_TIMEOUT_S = 10
_LOCAL_CONFIG = {
    "distributed.worker.profile.enabled": False,
    # By default a worker that takes 15 s to restart is removed permanently, and its tasks never run.
    "distributed.deploy.lost-worker-timeout": "365 days",
    "distributed.scheduler.allowed-failures": 1,
    # Dask always opens these ports, and they are unauthenticated. With no routes they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask makes glibc release freed memory at once, and the resulting page faults take a third of the run time.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**29,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_MAX_": 0,
}


@dataclass(frozen=True)
class Cluster:
    """Where tasks run: on a `scheduler`, or on `workers` new single-threaded processes, one per core by default."""

    workers: int | None
    scheduler: str | Client | None

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= _MAX_WORKERS:
            raise InputError(f"workers is {self.workers}, but must lie from 1 to {_MAX_WORKERS}.")
        if self.workers is not None and self.scheduler is not None:
            raise InputError("workers starts local processes, but a scheduler has its own. Give one of the two.")

    @contextlib.contextmanager
    def connect_client(self, task_count: int) -> Iterator[Client]:
        """Connect to the scheduler, or start at most `task_count` local workers."""
        from distributed import Client

        if self.scheduler is None:
            with _start_local_client(max(1, min(self.workers or count_usable_cores(), task_count))) as client:
                yield client
        elif isinstance(self.scheduler, Client):
            yield _warn_if_empty(self.scheduler)
        else:
            try:
                client = Client(self.scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
            except (OSError, ValueError) as error:
                raise InputError(
                    f"No Dask scheduler answers at {self.scheduler} ({error}). Check the address."
                ) from None
            with client:
                yield _warn_if_empty(client)


@contextlib.contextmanager
def _start_local_client(worker_count: int) -> Iterator[Client]:
    import dask
    from distributed import Client, LocalCluster

    with _hide_main_module(), _preserve_environment(), dask.config.set(_LOCAL_CONFIG), contextlib.ExitStack() as stack:
        with _defer_interrupts():
            cluster = LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                host="127.0.0.1",
                # Temporary certificates, so that no other account on the machine can submit tasks.
                security=True,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=None,
                silence_logs=logging.CRITICAL + 1,
            )
            stack.enter_context(cluster)
            client = stack.enter_context(Client(cluster, set_as_default=False))
        yield client


@contextlib.contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Block SIGINT, and re-raise it on exit. Child processes inherit the mask, so only this one handles Ctrl-C."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    # A thread that was started earlier can still receive the signal, and Python would then raise it here.
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handler = (
        signal.signal(signal.SIGINT, lambda number, _: received_signals.append(number)) if is_main_thread else None
    )
    try:
        yield
    finally:
        if is_main_thread:
            signal.signal(signal.SIGINT, previous_handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        if received_signals:
            signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def _preserve_environment() -> Iterator[None]:
    """Restore `os.environ` on exit, since Dask sets its workers' thread limits there."""
    original = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original:
            del os.environ[name]
        os.environ.update(original)


def _warn_if_empty(client: Client) -> Client:
    """Warn if the cluster has no worker. Batch jobs may be queued, so this is not an error."""
    if not client.nthreads():
        warnings.warn("The cluster has no worker yet. The work starts when one joins.", CrnsimWarning, stacklevel=2)
    return client


@contextlib.contextmanager
def _hide_main_module() -> Iterator[None]:
    """Prevent spawned processes from importing `__main__`, which would rerun a script that has no main guard."""
    main_globals = vars(sys.modules["__main__"])
    original: dict[str, Any] = {name: main_globals[name] for name in ("__file__", "__spec__") if name in main_globals}
    main_globals.update(dict.fromkeys(original))
    try:
        yield
    finally:
        main_globals.update(original)
