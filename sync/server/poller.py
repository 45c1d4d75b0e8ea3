"""Watches one dataset, and announces its new blocks and reorgs."""

import logging
import threading
import time

from django.conf import settings
from django.db import Error

from sync.dataset import Dataset, Reading
from sync.records import EXTENSION, Json, Mark, mark_fields
from sync.server import transparency
from sync.server.broadcast import Broadcast
from sync.server.validators import Validators
from xchain.core.complaints import Complaint
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

_REMEMBERED = 256
_BATCH = 100
_TEND_SECONDS = 5
_LONGEST_PAUSE = 15
_HUNG_SECONDS = 60


class Poller:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.stream = dataset, dataset.stream
        self.broadcast, self.validators = Broadcast(self.status_event, dataset.narrow), Validators()
        self.head: Mark | None = None  # the last block announced
        self.source_height: int | None = None
        self.failures = 0
        self.has_polled, self._news = threading.Event(), threading.Event()
        self.upstream: Json = {"replica_seconds_behind": None, "replica_stale": False}
        self._polled_at = time.monotonic()
        self._sent: list[Mark] = []
        self._started = self._logging = False
        self._tended_at = self._status_at = -float("inf")

    def wake(self) -> None:
        self._news.set()

    def run(self, stop: threading.Event) -> None:
        pause, complaint = 0.0, Complaint(log, f"{self.stream} cannot be polled")
        while not stop.is_set():
            (stop if self.failures else self._news).wait(pause)
            self._news.clear()
            try:
                pause = 0 if self.poll() else settings.SYNC.poll_seconds
                self.failures = 0
                complaint.clear()
            except Exception as error:
                self.failures, self._tended_at, self._logging = self.failures + 1, -float("inf"), False
                pause = min(0.25 * 2 ** min(self.failures - 1, 8), _LONGEST_PAUSE)
                complaint.make(error, trace=not isinstance(error, XchainError | Error))
            self._polled_at = time.monotonic()
            self.has_polled.set()
            if time.monotonic() - self._status_at >= settings.SYNC.status_seconds:
                self._announce_status()

    def poll(self) -> bool:
        """True if more blocks wait."""
        if thorough := time.monotonic() - self._tended_at >= _TEND_SECONDS:
            self.upstream, self._tended_at = self.dataset.tend(), time.monotonic()
        elif self.dataset.peek() == self.head:
            return False
        with self.dataset.reading() as reading:
            tip = reading.tip()
            self.source_height = tip.height if tip else None
            if not self._started and tip:
                self._move_to(reading, tip.height)
                self._started = True
                self._announce_status()
            elif (fork := self._fork(reading, thorough)) is not None:
                self._reorg(reading, fork)
            if thorough and not self._logging and self.dataset.has_log:
                with self.dataset.logging() as stored:
                    if stored:
                        transparency.resume(stored, reading, self.head.height if self.head else -1)
                self._logging = bool(stored)
            return bool(tip and tip != self.head and self._advance(reading, tip))

    def _move_to(self, reading: Reading, height: int) -> None:
        self._sent = reading.marks(height - _REMEMBERED + 1, height)
        self.head = self._sent[-1] if self._sent else None

    def _fork(self, reading: Reading, thorough: bool) -> int | None:
        """A block's identity does not cover its parent's, so now and then all remembered blocks are compared."""
        if not (head := self.head) or (not thorough and reading.marks(head.height, head.height) == [head]):
            return None
        then = {mark.height: mark for mark in self._sent}
        now = {mark.height: mark for mark in reading.marks(self._sent[0].height, head.height)}
        return min((height for height in then if then[height] != now.get(height)), default=None)

    def _reorg(self, reading: Reading, fork: int) -> None:
        if fork == self._sent[0].height:  # it may be deeper than the memory
            deeper = (
                transparency.first_orphan(reading.log, reading) if self.dataset.has_log and reading.log.span() else fork
            )
            fork = min(fork, deeper, 0 if self.source_height is None else self.source_height + 1)
        with self.dataset.logging() as stored:
            if stored:
                stored.prune(fork)
        log.info("%s: reorg from block %d", self.stream, fork)
        self._move_to(reading, fork - 1)
        self.broadcast.send([self._event("reorg", {"block_index": fork})])

    def _advance(self, reading: Reading, tip: Mark) -> bool:
        before = self.head
        if not (marks := reading.marks_after(before.height if before else -1, _BATCH)):
            return False
        events = reading.events(marks, tip.height) if self.broadcast.subscribers else []
        with self.dataset.logging() as stored:
            if stored:
                transparency.record(stored, marks)
        self._sent, self.head = [*self._sent, *marks][-_REMEMBERED:], marks[-1]
        if events:
            self.broadcast.send([
                self._event("block", event | {"parent": parent and parent.identity, "source_height": tip.height})
                for event, parent in zip(events, [before, *marks], strict=False)
            ])  # fmt: skip
        else:
            self._announce_status()  # someone may have subscribed meanwhile
        return marks[-1] != tip

    def _event(self, kind: str, fields: Json) -> Json:
        return {"type": kind} | self.stream.fields | fields

    def _announce_status(self) -> None:
        self._status_at = time.monotonic()
        self.broadcast.send([self.status_event()])

    def _progress(self) -> Json:
        return mark_fields(self.head, self.dataset.hash_names) | {"poll_error_count": self.failures} | self.upstream

    def health(self) -> Json:
        hung = time.monotonic() - self._polled_at > settings.SYNC.poll_seconds + _HUNG_SECONDS
        return {"poll_error_count": self.failures, "stuck": hung}

    def status_event(self) -> Json:
        more = {"source_block_height": self.source_height, "subscriber_count": len(self.broadcast.subscribers)}
        return self._event("status", self._progress() | more | {"extension": EXTENSION})

    def status(self, *, addresses: bool) -> Json:
        with self.dataset.reading() as reading:
            row, tip, counts = self._progress(), reading.tip(), reading.counts()
        known = tip and row["block_height"] is not None and not row["replica_stale"]
        lag = max(tip.height - row["block_height"], 0) if tip and known else None
        row |= {"source_height": tip and tip.height, "lag_blocks": lag, "table_content_parity": None}
        row |= {"index_map_checksum": None} if self.stream.db_type == "indexer" else {}
        subscribers = [subscriber.describe(addresses) for subscriber in list(self.broadcast.subscribers)]
        return row | {"subscribers": subscribers, "extension": EXTENSION} | counts
