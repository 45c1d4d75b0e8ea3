"""Tells this process's servers, and through the channel layer all others, that there is something new.

A message may be lost, so whoever waits for one also looks at the database now and then.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.conf import settings

from xchain.core import installation, threads
from xchain.core.complaints import Complaint

log = logging.getLogger(__name__)

BLOCKS = "blocks"  # blocks were stored or removed, or a stage went on
_BACKLOG, _PATIENCE_SECONDS = 1000, 2

_hearers: dict[str, list[Callable[..., None]]] = defaultdict(list)


def announce(topic: str = BLOCKS, *body: Any) -> None:
    """Never waits."""
    _deliver(topic, body)
    if settings.REDIS_URL:
        _relay().send(topic, body)


@contextmanager
def hearing(callback: Callable[..., None], topic: str = BLOCKS) -> Iterator[None]:
    """`callback` gets the body, on any thread, and must not wait. Enter this from a thread that may use the ORM."""
    if settings.REDIS_URL:
        _relay().listen()
    _hearers[topic].append(callback)
    try:
        yield
    finally:
        _hearers[topic].remove(callback)


def _deliver(topic: str, body: Any) -> None:
    for callback in list(_hearers[topic]):
        callback(*body)


class _Relay:
    def __init__(self) -> None:
        from channels.layers import get_channel_layer

        self._layer, self._group, self._sender = get_channel_layer(), installation.name(), secrets.token_hex(8)
        self._loop = asyncio.new_event_loop()
        self._outbox: asyncio.Queue[dict[str, Any]] = asyncio.Queue()
        self._complaint = Complaint(log, "Redis does not relay news, so servers poll for it")
        self._listening: Any = None
        threads.start(lambda: self._loop.run_until_complete(self._post()))

    def send(self, topic: str, body: Any) -> None:
        if self._outbox.qsize() < _BACKLOG:
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, {"from": self._sender, "about": [topic, body]})

    def listen(self) -> None:
        self._listening = self._listening or asyncio.run_coroutine_threadsafe(self._receive(), self._loop)

    async def _post(self) -> None:
        while message := await self._outbox.get():
            try:
                await asyncio.wait_for(self._layer.group_send(self._group, message), _PATIENCE_SECONDS)
                self._complaint.clear()
            except Exception as error:
                self._complaint.make(error)
                await asyncio.sleep(_PATIENCE_SECONDS)
                while not self._outbox.empty():  # stale by now
                    self._outbox.get_nowait()

    async def _receive(self) -> None:
        """Once subscribed, the layer mends its own connection."""
        while True:
            try:
                await self._layer.group_add(self._group, channel := await self._layer.new_channel())
                while message := await self._layer.receive(channel):
                    if message["from"] != self._sender:
                        _deliver(*message["about"])
            except Exception as error:
                self._complaint.make(error)
                await self._layer.flush()
                await asyncio.sleep(_PATIENCE_SECONDS)


_relay = cache(_Relay)
