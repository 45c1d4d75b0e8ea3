"""Keeps one chain's index at the node's head, fills history behind it, and runs its stages."""

import copy
import logging
import math
import threading
import time
from collections.abc import Callable
from functools import partial

from django.conf import settings
from django.db import Error, connection

from indexer import chains, stages, store
from indexer.access import Access
from indexer.failures import Failures
from indexer.history import History
from indexer.jobs import AT_HEAD, crew_type
from indexer.models import Chain
from indexer.polling import WINDOW, Poll
from indexer.stages.runner import Runner
from xchain.core import keys, retry, spans, wakeups
from xchain.core.database import writing
from xchain.core.errors import XchainError, one_line
from xchain.core.progress import progress

log = logging.getLogger(__name__)

_STALLED_POLLS = 15  # without a new block, before another URL is asked
_SETTLE_SECONDS = 60


class Follower:
    def __init__(self, access: Access, stop: threading.Event, workers: int | None = None, alone: bool = False) -> None:
        """A replica that is `alone` in its process may take the terminal for a progress bar."""
        self.chain, self._stop = copy.copy(access.chain), stop
        source = access.head_source()
        self._crew = crew_type()(access, self.chain, source, min(workers or 2, 2), AT_HEAD)
        self._failures = Failures(access.chain, retry_parked=True)
        self._history = History(access, self._failures, count=workers, stop=stop)
        self._runner = Runner(access, stages.chosen(access.chain.skipped), count=workers, stop=stop)
        self._upkeep = access.upkeep()
        self._new_head, self._new_history, self._new_blocks = (threading.Event() for _ in range(3))
        self._listeners = access.listeners(source, self.wake)
        self._filling = False
        self._history_end = 0  # history stays below this block
        self._start: int | None = self.chain.start or None
        self._settled_at = -math.inf
        self._idle_polls = self._route = 0
        self._errors = {"head": self.chain.error, "history": "", "stages": ""}
        self._alone = alone
        self._told = threading.Lock()

    def wake(self) -> None:
        self._new_head.set()

    def wake_all(self) -> None:
        for event in (self._new_head, self._new_history, self._new_blocks):
            event.set()

    @property
    def loops(self) -> list[Callable[[], None]]:
        """Each needs a thread of its own."""
        return [
            self._follow,
            partial(self._repeat, "history", self._fill, self._new_history, retry.delay),
            partial(self._repeat, "stages", self._derive, self._new_blocks, retry.delay),
            *(partial(listen, self._stop) for listen in self._listeners),
        ]

    def _follow(self) -> None:
        with self._crew:
            self._repeat("head", self.poll, self._new_head, lambda failures: settings.POLL_SECONDS)

    def poll(self) -> None:
        # While this process is busy with planning history, the head gets one of its own.
        (self._crew.hire if self._filling and not self._stop.is_set() else self._crew.dismiss)()
        job = Poll(self._route, time.monotonic() - self._settled_at > _SETTLE_SECONDS, self._failures.resting())
        self._route += 1  # after a failure, the next URL is asked
        polled = self._crew.call(job)
        self._idle_polls = 0 if polled.moved else self._idle_polls + 1
        self._route = polled.route + (not polled.moved and self._idle_polls % _STALLED_POLLS == 0)
        if polled.settled:
            self._settled_at = time.monotonic()
        for outcome in polled.outcomes:
            self._failures.record(outcome)
            if self._crew.hired:
                wakeups.announce()  # a worker's own news does not reach this process without Redis
        if polled.history_end is None:
            self.wake()
            return
        self._history_end = polled.history_end
        self._new_history.set()
        self._new_blocks.set()

    def _fill(self) -> None:
        if not self._history_end:
            return
        source = self._history.source
        if source.grows:
            self._start = max(self.chain.start or 0, source.earliest(self._history_end))
        elif self._start is None:
            self._start = chains.earliest(self.chain, source, self._history_end)
        start = self._start
        missing = spans.without(source.within(range(start, self._history_end)), self.chain.indexed())
        long = sum(map(len, missing)) - len(self._failures.within(missing)) > WINDOW
        if long:
            log.info("%s: filling %s", self.chain, spans.describe(*missing))
        with progress(str(self.chain), bar=long and source.grows and self._alone) as show:

            def report(done: int, total: int) -> None:
                show(done, total)
                if done:
                    self._tell("history", "")
                    self._new_blocks.set()

            self._filling = long
            try:
                self._history.fill(lambda: range(start, self._history_end), report)
            finally:
                self._filling = False
        if long:
            log.info("%s: has %s", self.chain, spans.describe(*self.chain.indexed()))

    def _derive(self) -> str | None:
        if self._start is None or not self._history_end:
            return None
        runner = self._runner

        def problem() -> str:
            return "; ".join(str(e) for name, e in runner.errors.items() if not stages.BY_NAME[name].optional)

        start = min([self._start, *(span.start for span in self.chain.indexed())])
        runner.catch_up(
            range(start, keys.MAX_BLOCK + 1), lambda *_: self._tell("stages", problem()), lambda: self._filling
        )
        if stages.chosen(self.chain.skipped):
            self._upkeep.take_turn(runner.chain, runner.source, runner.new_crew())
        return problem()

    def _repeat(
        self, name: str, step: Callable[[], str | None], wake: threading.Event, pause: Callable[[int], float]
    ) -> None:
        failures = 0
        while not self._stop.is_set():
            wake.clear()
            try:
                with store.fenced(self.chain):
                    try:
                        failures, problem = 0, step() or ""
                    except store.Deposed:
                        raise
                    except store.Halted as halted:
                        problem = str(halted)
                    except XchainError as error:
                        failures, problem = failures + 1, str(error)
                    self._tell(name, problem)
            except store.Deposed:
                self._stop.set()
                return
            except Exception as error:  # the database is away, or a bug: neither may end the loop
                failures += 1
                log.error("%s %s: %s", self.chain, name, one_line(error), exc_info=not isinstance(error, Error))
            finally:
                connection.close()  # back to the pool
            if failures:
                self._stop.wait(pause(failures))
            else:
                wake.wait(settings.POLL_SECONDS)

    def _tell(self, name: str, problem: str) -> None:
        """Log a problem once, and keep it where `status` and /health find it."""
        with self._told:
            if problem == self._errors[name]:
                return
            if problem and problem not in self._errors.values():
                log.error("%s", problem)
            elif not problem:
                log.info("%s %s: moving again", self.chain, name)
            errors = self._errors | {name: problem}
            with writing():
                Chain.objects.filter(pk=self.chain.pk).update(error=next(filter(None, errors.values()), ""))
            self._errors = errors
