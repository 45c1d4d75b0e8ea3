"""Fills the missing blocks of a span, in order, on all cores. The database says what is left to do."""

import copy
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from indexer import reorgs
from indexer.access import Access
from indexer.failures import Failures
from indexer.ingest import Outcome, ingest
from indexer.jobs import BEHIND_HEAD, HISTORY, Job, crew_type
from indexer.models import Chain
from indexer.sources import BlockSource
from xchain.core import spans
from xchain.core.progress import Report

MOST_FAILING = 1000  # blocks; past this something is wrong with all of them, and no new ones are started
_WORTH_WORKERS = 32  # blocks; fewer are done before a process has started
_FIRST_JOB, _LARGEST_JOB = 8, 2000
_JOB_SECONDS = 1


@dataclass
class Index(Job[Outcome]):
    span: range = field()
    behind_head: bool = False

    kind = HISTORY

    def run(self, chain: Chain, source: BlockSource) -> Outcome:
        return ingest(chain, source, self.span, history=True, behind_head=self.behind_head)


class History:
    def __init__(
        self, access: Access, failures: Failures, *, count: int | None = None, stop: threading.Event | None = None
    ) -> None:
        """With `stop`, it works behind a follower: at low priority, and without waiting for blocks that are not due."""
        self._access, self._failures, self._stop = access, failures, stop
        self._chain, self._count = copy.copy(access.chain), count
        self.source = access.source()
        self._job_size = _FIRST_JOB

    def fill(
        self,
        wanted: Callable[[], range],
        report: Report,
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        """Returns when nothing more can be done. `wanted` is asked again before every job."""
        most = 0
        with crew_type()(
            self._access, self._chain, self.source, self._count, BEHIND_HEAD if self._stop else ""
        ) as crew:
            while not (self._stop and self._stop.is_set()):
                missing = spans.without(self.source.within(wanted()), self._chain.indexed())
                left = sum(map(len, missing))
                report((most := max(most, left)) - left, most)
                elsewhere = spans.intersect(missing, crew.elsewhere(HISTORY))
                free, next_due = self._free(missing, [*elsewhere, *(job.span for job in crew.running if job.span)])
                if sum(map(len, free)) > _WORTH_WORKERS:
                    crew.hire()
                while room := crew.room(HISTORY, free):
                    share = left // (2 * crew.count)  # smaller near the end, so that none idles
                    span = room[0][: min(self._job_size, max(_FIRST_JOB, share))]
                    crew.start(Index(span, behind_head=bool(self._stop)))
                    free = spans.without(free, [span])
                if not crew.running:
                    if self._stop or (next_due == math.inf and not elsewhere):
                        return
                    time.sleep(min(max(next_due - time.monotonic(), 0), 1))
                for _, result in crew.finished():
                    self._learn_from(outcome := result())
                    if outcome.failed:
                        on_failure()

    def _free(self, missing: list[range], running: list[range]) -> tuple[list[range], float]:
        """What can start now, and when the next failing block is due."""
        now, failing = time.monotonic(), self._failures.within(missing)
        waiting = {number: due for number, due in failing.items() if due > now}
        candidates = spans.of(failing) if len(failing) >= MOST_FAILING else missing
        return spans.without(candidates, [*running, *spans.of(waiting)]), min(waiting.values(), default=math.inf)

    def _learn_from(self, outcome: Outcome) -> None:
        self._failures.record(outcome)
        if outcome.forked:
            reorgs.settle(self._chain, self.source)
        if written := sum(map(len, outcome.written)):
            # At least double the first size, or a slow node would get ever smaller batches.
            fitting = max(round(written * _JOB_SECONDS / outcome.seconds), 2 * _FIRST_JOB)
            self._job_size = min(fitting, 8 * self._job_size, _LARGEST_JOB)
