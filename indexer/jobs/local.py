"""Runs a chain's jobs: in this thread while there are few, else in worker processes."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from django.conf import settings
from django.db import Error, connection

from indexer.jobs.job import Job, Result, perform
from indexer.models import Chain
from indexer.sources import BlockSource
from xchain.core import database, metrics, retry, workers
from xchain.core.errors import XchainError

if TYPE_CHECKING:
    from indexer.access import Access

log = logging.getLogger(__name__)

Finished = tuple[Job[Any], Callable[[], Any]]  # the function returns the job's result, or raises
_Done = tuple[Any, dict[str, float]]  # a result, and the metrics of the process that has it

# Workers use the values of the process that starts them.
_SHARED_SETTINGS = (
    "RETRY_SECONDS",
    "RPC_TIMEOUT_SECONDS",
    "MAX_REPLY_BYTES",
    "SOURCIFY_URL",
    "FOURBYTE_URL",
    "SEARCH_URL",
)
AT_HEAD, BEHIND_HEAD = "at the head", "behind the head"
_WORKER_LOSSES = 5  # in a row, with no job finished in between

_own: tuple[Chain, BlockSource]  # of a worker


def default_workers() -> int:
    """One more than the cores, since each waits for the node or the disk now and then."""
    return min(workers.cores() + 1, 16)


class Crew:
    def __init__(
        self, access: "Access", chain: Chain, source: BlockSource, count: int | None = None, place: str = ""
    ) -> None:
        """`chain` and `source` are this thread's. Workers whose place is BEHIND_HEAD have a low priority."""
        self._access, self._chain, self._source, self._place = access, chain, source, place
        self.count = count or default_workers()
        self._here: dict[Future[_Done], Job[Any]] = {}
        self._pool: Executor | None = None
        self._resources, self._losses = ExitStack(), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.dismiss()

    @property
    def running(self) -> list[Job[Any]]:
        return list(self._here.values())

    @property
    def hired(self) -> bool:
        return self._pool is not None

    def hire(self) -> None:
        if not self._pool and self.count > 1:
            shared = {name: getattr(settings, name) for name in _SHARED_SETTINGS}
            pool = workers.pool(self.count, _start, self._access, shared, self._place)
            self._pool = self._resources.enter_context(pool)

    def room(self, kind: str, free: list[range], *, first: bool = False) -> list[range]:
        """The parts of `free`, in order, within which a job may start now. The `first` of a kind always may."""
        has_room = len(self._here) <= self.count if self._pool else not self._here  # one waits, so that no worker does
        return free if first or has_room else []

    def elsewhere(self, kind: str) -> list[range]:
        """The blocks that other processes are known to be working on."""
        return []

    def start(self, job: Job[Any]) -> None:
        future: Future[_Done] = Future()
        try:
            if self._pool:
                future = self._pool.submit(_run, job)
            else:
                future.set_result((perform(job, self._chain, self._source), {}))
        except Exception as error:
            future.set_exception(error)
        self._here[future] = job

    def finished(self) -> Iterator[Finished]:
        """Waits a little. Lost jobs do not come, and are no longer `running`."""
        if self._pool:
            database.release()
        for future in wait(self._here, timeout=1, return_when=FIRST_COMPLETED).done:
            if self._pool and isinstance(future.exception(), workers.LOST):
                self._recover()
                return
            self._losses = 0
            yield self._here.pop(future), partial(_result, future)

    def call(self, job: Job[Result]) -> Result:
        """For a crew that has no other job."""
        while True:
            if not self.running:
                self.start(job)
            for _, result in self.finished():
                return result()  # type: ignore[no-any-return]

    def _recover(self) -> None:
        stopped = workers.were_stopped(self._pool)
        self.dismiss()
        self._losses += 1
        if self._losses >= _WORKER_LOSSES:
            raise XchainError(f"{self._chain}: worker processes keep dying; if memory is short, lower --workers")
        if not stopped:
            metrics.count("errors", chain=self._chain.chain_id, type="WorkerLost")
            log.warning("%s: a worker process died; starting them again", self._chain)
            time.sleep(retry.delay(self._losses))

    def dismiss(self) -> None:
        self._resources.close()
        self._pool = None
        self._here.clear()


def _result(future: Future[_Done]) -> Any:
    result, counts = future.result()
    metrics.absorb(counts)
    return result


def _start(access: "Access", shared: dict[str, Any], place: str) -> None:
    global _own
    for name, value in shared.items():
        setattr(settings, name, value)
    if place == BEHIND_HEAD:
        os.nice(10)
    _own = access.chain, access.head_source() if place == AT_HEAD else access.source()


def _run(job: Job[Any]) -> _Done:
    try:
        return perform(job, *_own), metrics.drain()
    except Exception:
        connection.close()  # it may be broken
        with suppress(Error, OSError):
            metrics.flush()
        raise
