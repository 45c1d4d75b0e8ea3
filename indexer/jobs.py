"""Runs a chain's jobs: in this thread while there are few, else in worker processes. A job names blocks, and never
carries them."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack
from typing import Any, Generic, Self, TypeVar

from django.conf import settings
from django.db import connection

from indexer.access import Access
from indexer.models import Chain
from indexer.sources import BlockSource
from xchain.core import database, retry, workers
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

Label = TypeVar("Label")

# Workers use the values of the process that starts them.
_SHARED_SETTINGS = ("RETRY_SECONDS", "RPC_TIMEOUT_SECONDS", "MAX_REPLY_BYTES", "SOURCIFY_URL", "FOURBYTE_URL")
_WORKER_LOSSES = 5  # in a row, with no job finished in between

_own: tuple[Chain, BlockSource]  # of a worker


def default_workers() -> int:
    """One more than the cores, since each waits for the node or the disk now and then."""
    return min(workers.cores() + 1, 16)


class Crew(Generic[Label]):
    def __init__(self, access: Access, chain: Chain, source: BlockSource, count: int | None, behind_head: bool) -> None:
        """`chain` and `source` are this thread's. Workers `behind_head` have a low priority."""
        self._access, self._own, self._behind_head = access, (chain, source), behind_head
        self.count = count or default_workers()
        self.running: dict[Future[Any], Label] = {}
        self._pool: Executor | None = None
        self._resources, self._losses = ExitStack(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._dismiss()

    @property
    def hired(self) -> bool:
        return self._pool is not None

    @property
    def has_room(self) -> bool:
        return len(self.running) <= self.count if self._pool else not self.running  # one waits, so that no worker does

    def hire(self) -> None:
        if not self._pool and self.count > 1:
            shared = {name: getattr(settings, name) for name in _SHARED_SETTINGS}
            pool = workers.pool(self.count, _start, self._access, shared, self._behind_head)
            self._pool = self._resources.enter_context(pool)

    def start(self, label: Label, job: Callable[..., Any], *arguments: Any) -> None:
        """`job` takes a chain and a source first."""
        future: Future[Any] = Future()
        try:
            if self._pool:
                future = self._pool.submit(_run, job, *arguments)
            else:
                future.set_result(job(*self._own, *arguments))
        except Exception as error:
            future.set_exception(error)
        self.running[future] = label

    def finished(self) -> Iterator[tuple[Label, Callable[[], Any]]]:
        """Waits a little. Each job comes with a function that returns its result, or raises. Lost jobs do not come."""
        database.release()
        for future in wait(self.running, timeout=1, return_when=FIRST_COMPLETED).done:
            if self._pool and isinstance(future.exception(), workers.LOST):
                self._recover()
                return
            self._losses = 0
            yield self.running.pop(future), future.result

    def _recover(self) -> None:
        stopped = workers.were_stopped(self._pool)
        self._dismiss()
        self._losses += 1
        if self._losses >= _WORKER_LOSSES:
            raise XchainError(f"{self._own[0]}: worker processes keep dying; if memory is short, lower --workers")
        if not stopped:
            log.warning("%s: a worker process died; starting them again", self._own[0])
            time.sleep(retry.delay(self._losses))

    def _dismiss(self) -> None:
        self._resources.close()
        self._pool = None
        self.running.clear()


def _start(access: Access, shared: dict[str, Any], behind_head: bool) -> None:
    global _own
    for name, value in shared.items():
        setattr(settings, name, value)
    if behind_head:
        os.nice(10)
    _own = access.chain, access.source()


def _run(job: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return job(*_own, *arguments)
    except Exception:
        connection.close()  # it may be broken
        raise
