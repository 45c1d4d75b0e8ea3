"""Daphne, made to wait for slow readers."""

import asyncio
import os
import threading
from typing import Any

from daphne.server import Server
from django.conf import settings

from xchain.core.sockets import EXTENSION, Link

_DRAIN_SECONDS, _EXIT_SECONDS = 2, 15


class _Gate(asyncio.Event):
    """Set while a response's connection takes more. Twisted calls it as a producer."""

    pauseProducing = asyncio.Event.clear
    resumeProducing = stopProducing = asyncio.Event.set


class PacedServer(Server):  # type: ignore[misc]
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
