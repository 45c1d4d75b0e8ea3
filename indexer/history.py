"""Fills the missing blocks of a span, in order, on all cores. The database says what is left to do."""

import copy
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager, ExitStack

from django.conf import settings

from indexer import jobs, reorgs
from indexer.access import Access
from indexer.failures import Failures
from indexer.ingest import Outcome, ingest
from xchain.core import retry, spans, workers
from xchain.core.errors import XchainError
from xchain.core.progress import Report

log = logging.getLogger(__name__)

MOST_FAILING = 1000  # blocks; past this something is wrong with all of them, and no new ones are started
_WORTH_WORKERS = 32  # blocks; fewer are done before a process has started
_FIRST_JOB, _LARGEST_JOB = 8, 2000
_JOB_SECONDS = 0.5
_WORKER_LOSSES = 5  # in a row, with no block written in between


def default_workers() -> int:
    """One more than the cores, since each waits for the node or the disk now and then."""
    return min(workers.cores() + 1, 16)


class History:
    def __init__(
        self, access: Access, failures: Failures, *, count: int | None = None, stop: threading.Event | None = None
    ) -> None:
        """With `stop`, it works behind a follower: at low priority, and without waiting for blocks that are not due."""
        self._access, self._failures, self._stop = access, failures, stop
        self._chain, self._count = copy.copy(access.chain), count or default_workers()
        self.source = access.source()
        self._job_size, self._done = _FIRST_JOB, 0

    def fill(
        self,
        wanted: Callable[[], range],
        report: Report,
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        """Returns when nothing more can be done. `wanted` is asked again before every job."""
        self._done = losses = 0
        while losses < _WORKER_LOSSES:
            done = self._done
            try:
                with ExitStack() as resources:
                    return self._fill(wanted, report, on_failure, resources)
            except workers.LOST:
                losses = 1 if self._done > done else losses + 1
                log.warning("%s: a worker process died; starting them again", self._chain)
                time.sleep(retry.delay(losses))
        raise XchainError(f"{self._chain}: worker processes keep dying; if memory is short, lower --workers")

    def _fill(
        self, wanted: Callable[[], range], report: Report, on_failure: Callable[[], None], resources: ExitStack
    ) -> None:
        running: dict[Future[Outcome], range] = {}
        pool: Executor | None = None
        while not (self._stop and self._stop.is_set()):
            missing = spans.subtract(wanted(), self._chain.indexed())
            left = sum(map(len, missing))
            report(self._done, self._done + left)
            free, next_due = self._free(missing, list(running.values()))
            if pool is None and sum(map(len, free)) > _WORTH_WORKERS and self._count > 1:
                pool = resources.enter_context(self._pool())
            outcomes = []
            if pool:
                while free and len(running) <= self._count:  # one job waits, so that no worker does
                    span = self._next_job(free, left)
                    running[pool.submit(jobs.index, span)] = span
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    outcomes.append(future.result())
            elif free:
                outcomes.append(ingest(self._chain, self.source, self._next_job(free, left), history=True))
            for outcome in outcomes:
                self._done += self._learn_from(outcome)
                if outcome.failed:
                    on_failure()
            if not (running or outcomes):
                if self._stop or next_due == math.inf:
                    return
                time.sleep(min(max(next_due - time.monotonic(), 0), 1))

    def _pool(self) -> AbstractContextManager[Executor]:
        shared = {name: getattr(settings, name) for name in jobs.SHARED_SETTINGS}
        return workers.pool(self._count, jobs.start, self._access, shared, self._stop is not None)

    def _free(self, missing: list[range], running: list[range]) -> tuple[list[range], float]:
        """What can start now, and when the next failing block is due."""
        now, failing = time.monotonic(), self._failures.within(missing)
        waiting = {number: due for number, due in failing.items() if due > now}
        candidates = spans.of(failing) if len(failing) >= MOST_FAILING else missing
        taken = spans.merge([*running, *spans.of(waiting)])
        free = [part for span in candidates for part in spans.subtract(span, taken)]
        return free, min(waiting.values(), default=math.inf)

    def _next_job(self, free: list[range], left: int) -> range:
        size = min(self._job_size, max(_FIRST_JOB, left // (2 * self._count)))  # smaller near the end: none idles
        job, rest = free[0][:size], free[0][size:]
        free[:1] = [rest] if rest else []
        return job

    def _learn_from(self, outcome: Outcome) -> int:
        self._failures.record(outcome)
        if outcome.forked:
            reorgs.settle(self._chain, self.source)
        if written := sum(map(len, outcome.written)):
            # At least double the first size, or a slow node would get ever smaller batches.
            fitting = max(round(written * _JOB_SECONDS / outcome.seconds), 2 * _FIRST_JOB)
            self._job_size = min(fitting, 8 * self._job_size, _LARGEST_JOB)
        return written
