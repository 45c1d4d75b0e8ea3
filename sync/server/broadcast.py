"""Sends a stream's events to its subscribers. Each event is encoded and framed once for all of them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sync.documents import encode
from sync.records import Json
from xchain.core.sockets import Link, frames


@dataclass(eq=False)
class Subscriber:
    link: Link
    address: str
    mode: str
    sent: int | None = None
    applied: int | None = None

    def describe(self, address: bool) -> Json:
        heard = self.applied is not None
        return {
            "ip": self.address if address else None,
            "lastSentBlock": self.sent,
            "appliedBlock": self.applied,
            "lag": None if self.sent is None or self.applied is None else self.sent - self.applied,
            "heartbeatReceived": heard,
            "lagStatus": "known" if heard else "unknown",
        }


class Broadcast:
    def __init__(self, greeting: Callable[[], Json], narrow: Callable[[Json, str], Json]) -> None:
        self._greeting, self._narrow = greeting, narrow
        self._loop: asyncio.AbstractEventLoop | None = None
        self.subscribers: dict[Subscriber, None] = {}

    def join(self, subscriber: Subscriber) -> None:
        self._loop = asyncio.get_running_loop()
        others = len(self.subscribers)
        self.subscribers[subscriber] = None  # before the head is read, so that no block falls between
        subscriber.link.send([frames(encode(self._greeting() | {"subscriber_count": others}))])

    def leave(self, subscriber: Subscriber) -> None:
        self.subscribers.pop(subscriber, None)

    def send(self, events: Sequence[Json]) -> None:
        """From any thread."""
        if self._loop and self.subscribers:
            self._loop.call_soon_threadsafe(self._deliver, events)

    def _deliver(self, events: Sequence[Json]) -> None:
        framed: dict[str, list[list[bytes]]] = {}
        height = events[-1]["block_index"] if events[-1]["type"] == "block" else None
        for subscriber in list(self.subscribers):
            if (mode := subscriber.mode) not in framed:
                framed[mode] = [frames(encode(e if height is None else self._narrow(e, mode))) for e in events]
            subscriber.link.send(framed[mode])
            subscriber.sent = subscriber.sent if height is None else height
