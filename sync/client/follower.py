"""The client of one stream: takes its course step by step, for good or up to the sources' tip."""

import logging
import threading
import time
from collections.abc import Sequence
from functools import partial

from django.conf import settings

from sync.client import reports
from sync.client.course import Course
from sync.client.panel import Halt, Waiting
from sync.client.source import Source
from sync.dataset import Replica
from sync.errors import Moved, Refused
from sync.records import Json, Mark
from xchain.core import threads
from xchain.core.complaints import Complaint
from xchain.core.errors import XchainError, one_line

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.25
_GIVE_UP = 4  # times HASH_CONFIRM_TIMEOUT
_HEARTBEAT_SECONDS, _QUIET_HEARTBEAT_SECONDS = 5, 20


class Follower:
    def __init__(self, replica: Replica, urls: Sequence[str]) -> None:
        self.replica, self.stream = replica, replica.stream
        self._changed = threading.Event()
        self.wake = self._changed.set
        self.course = Course(replica, urls, self.wake, self._wait)
        self._waiting: Waiting | None = None
        self._waiting_since, self._turned_at = float("inf"), time.monotonic()

    def run(self, stop: threading.Event) -> None:
        reports.warn(self.course)
        for source in self.course.sources:
            threads.start(partial(source.listener.run, stop))
            threads.start(partial(self._send_heartbeats, source, stop))
        complaint = Complaint(log, f"{self.stream} cannot be replicated")
        while not stop.is_set():
            self._changed.clear()
            try:
                if not self._turn():
                    self._changed.wait(_IDLE_SECONDS)
                complaint.clear()
            except Exception as error:
                complaint.make(error, trace=not isinstance(error, XchainError))
                self._wait(Waiting(one_line(error, 500)), stuck=True)
                self.replica.close()
                stop.wait(settings.SYNC.retry_seconds)
        self.replica.close()

    def replicate(self) -> Mark | None:
        """Reach the sources' tip, and return it."""
        reports.warn(course := self.course)
        course.once, moved_at = True, time.monotonic()
        try:
            while True:
                if self._turn():
                    moved_at = time.monotonic()
                elif course.halt:
                    raise XchainError(reports.describe_halt(self.stream, course.halt))
                elif not self._waiting or self._waiting.harmless:
                    return course.tip
                elif self._hopeless() or time.monotonic() - moved_at > _GIVE_UP * settings.SYNC.confirm_seconds:
                    causes = [f"{source}: {source.error}" for source in course.sources if source.error]
                    raise XchainError(f"{self.stream} is not up to date: {'; '.join(causes) or self._waiting}")
                else:
                    time.sleep(min(settings.SYNC.confirm_seconds / 4, 1))
                    for source in course.sources:
                        source.doubted = True
        finally:
            self.replica.close()

    def _hopeless(self) -> bool:
        panel = self.course.panel
        return sum(not isinstance(s.error, Refused) and s.failures < 4 for s in panel.active) < panel.quorum

    def _turn(self) -> bool:
        """True if there may be more to do at once."""
        self._turned_at = time.monotonic()
        try:
            more = self.course.step()
        except Waiting as reason:
            self._wait(reason)
        except Moved as reason:
            if self.course.once:
                self._wait(Waiting(str(reason)))
        except Halt as halt:
            self.replica.halt(halt.divergence, [str(source) for source in halt.sources])
            return True
        else:
            self._wait(None)
            return more
        return False

    def _wait(self, reason: Waiting | None, *, stuck: bool = False) -> None:
        self._waiting = reason
        now = time.monotonic() - stuck * settings.SYNC.confirm_seconds
        self._waiting_since = min(self._waiting_since, now) if reason and not reason.harmless else float("inf")

    def _send_heartbeats(self, source: Source, stop: threading.Event) -> None:
        sent, sent_at = None, -float("inf")
        while not stop.wait(_IDLE_SECONDS):
            pause = _QUIET_HEARTBEAT_SECONDS if (tip := self.course.tip) == sent else _HEARTBEAT_SECONDS
            if tip and source.heard_at and time.monotonic() - sent_at >= pause:
                sent, sent_at = tip, time.monotonic()
                source.listener.report(tip.height)
                body = {
                    "validator_id": settings.SYNC.validator_id,
                    "applied_height": tip.height,
                    "applied_block_time": tip.time,
                }
                source.peer.post(source.peer.path("validator-heartbeat"), body)

    def health(self) -> Json:
        stuck = time.monotonic() - self._waiting_since >= settings.SYNC.confirm_seconds
        stuck |= bool(self.course.tip) and time.monotonic() - self._turned_at > settings.SYNC.stale_seconds
        return {"halted": bool(self.course.halt), "stuck": stuck, "waiting": self._waiting and str(self._waiting)}

    def status(self) -> Json:
        return self.health() | reports.status(self.course)
