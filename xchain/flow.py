"""Daphne, made to wait for slow readers and to refuse large bodies."""

import asyncio
import json
import os
import re
import threading
from typing import Any

from daphne.server import Server  # installs Twisted's reactor, so it comes first

# isort: split
from daphne.http_protocol import HTTPFactory, WebRequest
from django.conf import settings

from xchain.core.sockets import EXTENSION, Link

_DRAIN_SECONDS, _EXIT_SECONDS = 2, 15
_BODY_BYTES, _UPLOAD_BYTES = 5 * 2**19, 33 * 2**20  # a transaction with blobs, in hex; a compiler's artifact
_TAKES_FILES = re.compile(rb"/admin/indexer/|/api/v1/chains/[^?]*/abi\b")


class _Gate(asyncio.Event):
    """Set while a response's connection takes more. Twisted calls it as a producer."""

    pauseProducing = asyncio.Event.clear
    resumeProducing = stopProducing = asyncio.Event.set


class _Request(WebRequest):  # type: ignore[misc]
    """Twisted would keep a body of any size before anything has checked who sends it."""

    _room = 0  # bytes

    def gotLength(self, length: int | None) -> None:
        self._parsePOSTFormSubmission = False  # Django does that, off the event loop
        self._room = self._most = _UPLOAD_BYTES if _TAKES_FILES.match(self.channel._path) else _BODY_BYTES
        super().gotLength(length)
        if length and length > self._most:
            self.requestHeaders.removeHeader(b"expect")
            self._refuse()

    def handleContentChunk(self, data: bytes) -> None:
        if len(data) <= self._room:
            self._room -= len(data)
            super().handleContentChunk(data)
        elif self._room >= 0:
            self._refuse()

    def _refuse(self) -> None:
        """It listens a little longer, since closing on unread data would reset the connection under the reply."""
        self._room = -1
        body = _error(f"The body may have up to {self._most} bytes.", "too_large")
        head = b"HTTP/1.1 413 Content Too Large\r\nConnection: close\r\nContent-Type: application/json\r\n"
        self.transport.write(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
        asyncio.get_event_loop().call_later(_DRAIN_SECONDS, self.transport.loseConnection)

    def requestReceived(self, *line: bytes) -> None:
        if self._room < 0:
            self.transport.loseConnection()
        else:
            super().requestReceived(*line)

    def basic_error(self, status: int, status_text: bytes, body: str) -> None:
        if self._response_started:  # so that no client takes part of a download for the whole
            if self.channel and not self.finished:
                self.transport.abortConnection()
            return
        headers = [(b"Content-Type", b"application/json")]
        self.handle_reply({"type": "http.response.start", "status": status, "headers": headers})
        code = "bad_request" if status < 500 else "server_error"
        self.handle_reply({"type": "http.response.body", "body": _error(body, code)})


def _error(text: str, code: str) -> bytes:
    return json.dumps({"error": text, "code": code}).encode()


class _Factory(HTTPFactory):  # type: ignore[misc]
    def buildProtocol(self, address: Any) -> Any:
        protocol = super().buildProtocol(address)
        protocol.requestFactory = _Request
        return protocol


class PacedServer(Server):  # type: ignore[misc]
    @property
    def http_factory(self) -> Any:
        return self._factory

    @http_factory.setter
    def http_factory(self, daphnes_own: Any) -> None:
        self._factory = _Factory(self)

    def create_application(self, protocol: Any, scope: dict[str, Any]) -> Any:
        if scope["type"] == "websocket":
            scope["extensions"] = {EXTENSION: Link(protocol)}
        return super().create_application(protocol, scope)

    def run(self) -> None:
        """Daphne stops its loop under requests in flight, whose threads would then keep the process for good."""
        super().run()
        loop = asyncio.get_event_loop()
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks, timeout=_DRAIN_SECONDS))
        last_resort = threading.Timer(_EXIT_SECONDS, os._exit, [1])  # for one in a query that does not end
        last_resort.daemon = True
        last_resort.start()

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        if message["type"] == "http.response.body" and protocol.channel and not protocol.finished:
            if message.get("more_body"):
                await self._wait_for_room(protocol)
            elif protocol.producer:
                protocol.unregisterProducer()
        await super().handle_reply(protocol, message)

    async def _wait_for_room(self, request: Any) -> None:
        if not request.producer:
            (gate := _Gate()).set()
            request.registerProducer(gate, True)
        try:
            async with asyncio.timeout(settings.SYNC.download_stall_seconds):
                await request.producer.wait()
        except TimeoutError:
            request.transport.abortConnection()
            request.producer.set()
