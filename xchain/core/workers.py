"""Worker processes that use this process's database, and end when it does."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, util
from multiprocessing.connection import Connection
from typing import Any

from django.conf import settings
from django.db import connection, connections

from xchain.core import allocator
from xchain.core.errors import XchainError

# A plain fork would copy the locks and sockets of this process's threads.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["xchain.preload"])
JOB_MODULES = ("indexer.history", "indexer.stages.runner", "sync.evm.replica")
LOST = (BrokenExecutor, EOFError, ConnectionError)  # a worker has died, or the process that they are forked from
SOCKET_FOLDER = "_XCHAIN_SOCKET_FOLDER"
_QUIET_TRACKER = "ignore:resource_tracker:UserWarning"
_held: dict[Executor, Connection] = {}  # workers exit when their pool's end of the pipe closes
_closing = threading.Lock()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def warm_up(*, needed: bool = False) -> None:
    """Start loading the workers' code on another core, ahead of need."""
    if settings.BROKER_URL and not needed:
        return
    # Left alone, that process would import from the working directory first, where `settings` may be anyone's.
    os.environ.update(PYTHONSAFEPATH="1", PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    # After a kill, that process removes its socket's folder. Python's tracker removes the semaphores, unannounced.
    os.environ[SOCKET_FOLDER] = util.get_temp_dir()
    if _QUIET_TRACKER not in sys.warnoptions:
        sys.warnoptions.append(_QUIET_TRACKER)
    try:
        forkserver.ensure_running()
    except OSError as error:  # a socket's path has about 100 bytes
        raise XchainError(f"cannot start workers from {tempfile.gettempdir()} (TMPDIR): {error}") from None


@contextmanager
def pool(count: int, setup: Callable[..., None] | None = None, *args: Any) -> Iterator[ProcessPoolExecutor]:
    """On leaving, workers stop at once: a job's transaction is then rolled back whole."""
    warm_up(needed=True)
    lifeline, held = CONTEXT.Pipe(duplex=False)
    executor = ProcessPoolExecutor(count, CONTEXT, _start, (lifeline, connection.settings_dict, setup, args))
    _held[executor] = held
    try:
        yield executor
    finally:
        with _closing:
            _held.pop(executor).close()
        executor.shutdown(cancel_futures=True)
        lifeline.close()


def stop_all() -> None:
    """For pools of other threads: at exit, Python would wait for their jobs."""
    with _closing:
        for held in list(_held.values()):
            held.close()


def were_stopped(executor: Executor | None) -> bool:
    with _closing:
        return executor is not None and _held[executor].closed


def _start(lifeline: Connection, database: dict[str, Any], setup: Callable[..., None] | None, args: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=[lifeline], daemon=True).start()
    database["OPTIONS"].pop("pool", None)  # a worker keeps its one connection
    connections.settings["default"] = database
    connections["default"] = connections.create_connection("default")
    tune_for_jobs()
    if setup:
        setup(*args)


def tune_for_jobs() -> None:
    allocator.reuse_buffers()
    gc.set_threshold(200_000)  # jobs make many objects and few cycles


def _exit_with_parent(lifeline: Connection) -> None:
    with suppress(EOFError):
        lifeline.recv()
    os._exit(0)
