"""A WebSocket's sending side, with a bounded queue. Daphne alone would buffer for a slow reader without end."""

import asyncio
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http.request import split_domain_port, validate_host

EXTENSION = "xchain.link"  # in an ASGI scope's `extensions`
_FRAGMENT_BYTES = 2**18  # so that progress shows, and pings can pass, within a large message
POLICY_VIOLATION = 1008


def frames(text: bytes) -> list[bytes]:
    """One text message, as a server sends it."""
    from websockets.frames import Frame, Opcode

    starts = range(0, len(text), _FRAGMENT_BYTES)
    return [
        Frame(Opcode.CONT if at else Opcode.TEXT, text[at : at + _FRAGMENT_BYTES], at == starts[-1]).serialize(
            mask=False
        )
        for at in starts
    ]


def joined(framed: Iterable[bytes]) -> list[bytes]:
    """Many small frames as a few writes. Each ends where a frame does, so that a ping can go between."""
    writes = [bytearray()]
    for frame in framed:
        if len(writes[-1]) >= _FRAGMENT_BYTES:
            writes.append(bytearray())
        writes[-1] += frame
    return [bytes(write) for write in writes if write]


def headers_of(scope: Mapping[str, Any]) -> dict[str, str]:
    return {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}


def names_allowed(headers: Mapping[str, str]) -> bool:
    """Programs send no Origin. A browser does, and a foreign page must not read a loopback server."""
    names = [headers.get("host", "")]
    with suppress(ValueError):
        names += [urlsplit(headers["origin"]).netloc] if "origin" in headers else []
        return all(validate_host(split_domain_port(name)[0], settings.ALLOWED_HOSTS) for name in names)
    return False


class Link:
    """Twisted calls the methods in camel case, as on any producer."""

    def __init__(self, protocol: Any) -> None:
        self._protocol = protocol
        self._queue: deque[bytes] = deque()  # frames are shared between subscribers, not copied
        self._queued = 0
        self._paused = False
        self._stall: asyncio.TimerHandle | None = None
        protocol.transport.unregisterProducer()  # the HTTP channel that was upgraded
        protocol.transport.registerProducer(self, True)

    def send(self, messages: Sequence[list[bytes]]) -> None:
        """Only a backlog counts against the limit, so a message of any size reaches a reader that keeps up."""
        if self._protocol.state != self._protocol.STATE_OPEN:
            return
        if self._queued > settings.SYNC.queue_bytes:
            self.close(POLICY_VIOLATION, "Backpressure limit exceeded")
            return
        for message in messages:
            self._queue += message
            self._queued += sum(map(len, message))
        self._flush()

    def _flush(self) -> None:
        while self._queue and not self._paused:
            self._queued -= len(frame := self._queue.popleft())
            self._write(frame)
        if self._queue and not self._stall:
            loop = asyncio.get_running_loop()
            self._stall = loop.call_later(settings.SYNC.stall_seconds, self.close, POLICY_VIOLATION, "Reader stalled")

    def _write(self, frame: bytes) -> None:
        """Straight to an idle socket: a turn through the reactor costs three times the send."""
        transport = self._protocol.transport
        if transport.connected and not (transport.dataBuffer or transport._tempDataLen):
            sent = transport.writeSomeData(frame)
            frame = frame[sent:] if isinstance(sent, int) else frame  # the reactor will meet the same error
        if frame:
            transport.write(frame)

    def close(self, code: int, reason: str) -> None:
        self.stopProducing()
        if self._protocol.state == self._protocol.STATE_OPEN:
            self._protocol.sendCloseFrame(code, reason.encode())  # sendClose allows no code of the protocol's own

    def deny(self, status: int | None) -> None:
        """Refuse the handshake with an HTTP status, or without a reply."""
        self._protocol.transport.unregisterProducer()
        if status:
            self._protocol.failHandshake("", status)
        else:
            self._protocol.dropConnection(abort=False)

    def pauseProducing(self) -> None:
        self._paused = True

    def resumeProducing(self) -> None:
        self._paused = False
        self._disarm()
        self._flush()

    def stopProducing(self) -> None:
        self._queue.clear()
        self._queued = 0
        self._disarm()

    def _disarm(self) -> None:
        if self._stall:
            self._stall.cancel()
        self._stall = None
