"""What a client knows of one source: where its tip is, and how its chain stands to the replica's."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from sync.client.contacts import Contact
from sync.client.listener import Listener
from sync.client.peer import Peer
from sync.dataset import Replica
from sync.errors import Refused, Unreachable
from sync.records import EXTENSION, Json, Mark, Update, is_height
from xchain.core.errors import XchainError, one_line

log = logging.getLogger(__name__)

_HELD_BYTES = 8 * 2**20  # of events; past that a catch-up is cheaper than holding on


class _Marks(msgspec.Struct):
    tip: Mark | None
    marks: list[Mark]


class Source(Contact):
    """Only the follower's thread changes it, apart from `_deliver`."""

    def __init__(self, url: str, replica: Replica, wake: Callable[[], None]) -> None:
        super().__init__(Peer(url, replica.stream))
        self._replica, self._wake = replica, wake
        self.listener = Listener(self.peer, self._deliver)
        self.height: int | None = None
        self.heard_at: float | None = None
        self.raised_at = 0.0
        self.events: dict[int, Update] = {}
        self.checked = -1  # it is known to have the replica's blocks up to here
        self.fork: int | None = None  # the lowest height at which it has another block than the replica
        self.retracted: int | None = None  # it was seen to drop its blocks from here on
        self.doubted = True  # it must be asked before it counts
        self.evicted = False
        self.strikes: list[int] = []
        self._inbox: deque[tuple[Json, int]] = deque()
        self._inbox_bytes, self._lock = 0, threading.Lock()

    @property
    def available(self) -> bool:
        return not self.evicted and super().available

    @property
    def known(self) -> bool:
        return not (self.evicted or self.doubted)

    @property
    def kept(self) -> int:
        """The highest block that it has and that does not contradict the replica."""
        return self.fork - 1 if self.fork is not None else -1 if self.height is None else self.height

    def describe(self) -> Json:
        row = {"url": str(self), "height": self.height, "forked_at": self.fork, "extension": self.peer.extended}
        return row | {"error": self.error and str(self.error)}

    def has(self, height: int) -> None:
        """The replica's blocks up to here came from it, or have its vote."""
        self._rise(height)
        self.checked = height

    def rolled_back(self, keep: int) -> None:
        self.checked, self.retracted = min(self.checked, keep), None
        if self.fork is not None and self.fork > keep:
            self.fork = None

    def offers(self, tip: int) -> bool:
        """Whether it has blocks that continue the replica's."""
        return self.known and self.fork is None and (self.height or 0) > tip

    def failed(self, error: XchainError) -> None:
        super().failed(error)
        self.doubted = True

    def forgive(self) -> None:
        self.evicted, self.strikes, self._rest_until = False, [], 0
        self.succeeded()
        self.reset()

    def reset(self) -> None:
        self.doubted, self.checked, self.fork = True, -1, None
        self.events.clear()

    def _deliver(self, event: Json, size: int) -> None:
        with self._lock:
            if self._inbox_bytes > _HELD_BYTES or len(self._inbox) > 10_000:  # the follower is busy
                self._inbox, self._inbox_bytes = deque([({"type": "up"}, 0)]), 0
            self._inbox.append((event, size))
            self._inbox_bytes += size
        self._wake()

    def absorb(self, tip: Mark | None) -> None:
        with self._lock:
            inbox, self._inbox, self._inbox_bytes = self._inbox, deque(), 0
        for event, size in inbox:
            if (kind := event["type"]) in ("up", "down"):
                self._reconnected(kind == "up")
                continue
            self.heard_at = time.monotonic()
            if kind == "status":
                self._hear_status(event, tip)
            elif kind == "reorg":
                self._hear_reorg(event["block_index"], tip)
            elif tip and not self.evicted:
                self._hear_block(event, size)
            else:
                self._rise(event["block_index"])
        if sum(update.size for update in self.events.values()) > 2 * _HELD_BYTES and len(self.events) > 1:
            self.events.clear()

    def _reconnected(self, up: bool) -> None:
        """It may have had a reorg meanwhile. While the socket is down, this polls it."""
        self.doubted = True
        if up:
            self.reset()
            self.came_back()

    def _rise(self, height: int) -> None:
        if self.height is None or height > self.height:
            self.height, self.raised_at = height, time.monotonic()

    def _hear_status(self, event: Json, tip: Mark | None) -> None:
        if is_height(height := event.get("block_height")):
            self._rise(height)
            differs = tip and height == tip.height and self._announced(event).differences(tip)
            self.doubted |= bool(differs and self.fork is None)

    def _announced(self, fields: Json) -> Mark:
        return Mark(
            fields["block_height"], fields.get("block_time"), {n: fields.get(n) for n in self._replica.hash_names}
        )

    def _hear_reorg(self, first: int, tip: Mark | None) -> None:
        """It is a reason to ask, since it may be older than what the replica has by now."""
        self.events = {height: update for height, update in self.events.items() if height < first}
        self.height, self.checked, self.doubted = first - 1, min(self.checked, first - 1), True
        self.retracted = first if self.retracted is None else min(first, self.retracted)

    def _hear_block(self, event: Json, size: int) -> None:
        self._rise(height := event["block_index"])
        try:
            update = self._replica.parse_event(event)
        except Refused as error:
            log.warning("%s: source %s: dropping an event: %s", self.peer.stream, self, error)
            return
        update.size, self.events[height] = size, update
        self.checked = min(self.checked, height - 1)

    def run(self, first: int) -> list[Update]:
        """Its unbroken events from a height, up to the last that shows the rows as of its own block."""
        updates: list[Update] = []
        while update := self.events.get(first + len(updates)):
            updates.append(update)
        while updates and not updates[-1].settled:
            updates.pop()
        return updates

    def forget(self, up_to: int) -> None:
        for height in [height for height in self.events if height <= up_to]:
            del self.events[height]

    def check_by_events(self, tip: int) -> None:
        """Compares the blocks that it reported after the replica had them from others."""
        last = min(tip, -1 if self.height is None else self.height)
        if self.known and self.fork is None and self.checked < last:
            heights = range(self.checked + 1, last + 1)
            theirs = (
                [self.events[height].mark for height in heights]
                if len(heights) <= len(self.events) and all(h in self.events for h in heights)
                else None
            )
            if theirs == self._replica.marks(heights[0], last):
                self.checked = last
            else:
                self.doubted = True

    def look(self, first: int, last: int) -> tuple[Mark | None, list[Mark] | None]:
        """Its tip, and its blocks in a range if it will show them. Safe on another thread."""
        peer = self.peer
        reply = peer.get(peer.path("marks", f"?from={max(first, 0)}&to={max(last, 0)}"))
        peer.extended = bool(reply and reply.get("extension") == EXTENSION)
        if peer.extended:
            try:
                found = msgspec.convert(reply, _Marks)
            except msgspec.ValidationError as error:
                raise Refused(f"its marks are malformed: {one_line(error)}") from None
            return found.tip, found.marks
        if (status := peer.get(peer.path("status"), 120)) is None:
            raise Unreachable("it does not serve this stream")
        head = self._announced(status) if is_height(status.get("block_height")) else None
        if not (head and first <= min(last, head.height)):
            return head, []
        try:
            marks = self._replica.old_marks(peer, max(first, 0))
        except Unreachable as error:
            if not error.retry_after:
                raise
            marks = None  # its tip must do until its rate limit lets more through
        return marks[-1] if marks and marks[-1].height >= head.height else head, marks

    def compare(self, own: Sequence[Mark]) -> tuple[Mark | None, int | None]:
        """Its tip, and the lowest of these blocks that it contradicts. Safe on another thread."""
        if not own:
            return self.look(1, 0)[0], None
        for first in dict.fromkeys((max(min(self.checked, own[-1].height), own[0].height), own[0].height)):
            head, marks = self.look(first, own[-1].height)
            if head is None:
                return None, None
            ours = [mark for mark in own if first <= mark.height <= head.height]
            if marks is None:  # all that it shows is its tip, and the reorgs that it announced
                wrong = [m.height for m in ours if m.height == head.height and m.differences(head)]
                wrong += [m.height for m in ours if m.height == self.retracted]
            else:
                theirs = {mark.height: mark for mark in marks}
                wrong = [m.height for m in ours if m.height not in theirs or m.differences(theirs[m.height])]
            if (fork := min(wrong, default=None)) != first and head.height >= first:
                break
        return head, fork

    def settle(self, head: Mark | None, fork: int | None, tip: int) -> None:
        height = head.height if head else -1
        if self.height is not None and height < min(self.height, tip) and self.retracted is None:
            self.retracted = height + 1
        if height > (-1 if self.height is None else self.height):
            self.raised_at = time.monotonic()
        self.height, self.fork, self.doubted = head.height if head else None, fork, False
        self.checked = min(height, tip) if fork is None else fork - 1
        if fork is None and height >= tip:
            self.retracted = None
        if isinstance(self.error, Unreachable) and height <= tip:
            self.succeeded()
