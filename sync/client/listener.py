"""Keeps a WebSocket to one source, and passes on what it says."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings

from sync import documents
from sync.client.peer import Peer
from sync.errors import Refused
from sync.records import Json, is_height
from xchain.core.complaints import Complaint
from xchain.core.http import tls_context

log = logging.getLogger(__name__)


class Listener:
    """`deliver` also gets events of the types `up` and `down`, and each event's size."""

    def __init__(self, peer: Peer, deliver: Callable[[Json, int], None]) -> None:
        self._peer, self._deliver = peer, deliver
        self._socket: Any = None

    def run(self, stop: threading.Event) -> None:
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        peer = self._peer
        complaint = Complaint(log, f"{peer.stream} has no subscription to {peer}")
        url = "ws" + peer.url.removeprefix("http") + peer.path("subscribe")
        while not stop.is_set():
            try:
                with connect(
                    url,
                    additional_headers=peer.headers,
                    user_agent_header=None,
                    ssl=tls_context() if url.startswith("wss") else None,
                    proxy=None,
                    compression=None,
                    max_size=settings.SYNC.event_bytes,
                    ping_timeout=60,
                    close_timeout=1,
                ) as self._socket:
                    complaint.clear()
                    self._deliver({"type": "up"}, 0)
                    while not stop.is_set():
                        with suppress(TimeoutError):
                            self._take(self._socket.recv(1, decode=False))
            except (WebSocketException, OSError) as error:
                if not stop.is_set():
                    complaint.make(peer.scrub(error))
            self._socket = None
            self._deliver({"type": "down"}, 0)
            stop.wait(settings.SYNC.reconnect_seconds)

    def _take(self, message: bytes) -> None:
        try:
            event = documents.decode(message, "an event")
        except Refused as error:
            log.warning("%s: from %s, %s", self._peer.stream, self._peer, error)
            return
        if isinstance(event, dict):
            kind = event.get("type")
            if kind == "status" or (kind in ("block", "reorg") and is_height(event.get("block_index"))):
                self._deliver(event, len(message))

    def report(self, applied: int) -> None:
        from websockets.exceptions import WebSocketException

        if socket := self._socket:
            with suppress(WebSocketException, OSError):
                socket.send(documents.encode({"type": "heartbeat", "appliedBlock": applied}), text=True)
