"""Runs the web server."""

import asyncio
import gc
import ipaddress
import logging
import os
import signal
import socket
import time
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.conf import settings
from django.db import connection

from indexer import chains
from sync import service, standing
from xchain.console import logins
from xchain.core import allocator, presence, schema, workers
from xchain.core.access import is_loopback
from xchain.core.commands import whole_number
from xchain.core.errors import XchainError
from xchain.monitoring.monitor import monitoring

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 10


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default=settings.DEFAULT_HOST, help="the address to listen on (default: %(default)s)")
    parser.add_argument("--port", type=whole_number(0, 65535), default=settings.SYNC.port, help="default: %(default)s")


def open_port(host: str, port: int) -> socket.socket:
    """Done first, so that a refusal comes before any work."""
    if not (is_loopback(host) or settings.API_KEY or settings.PUBLIC):
        raise XchainError(
            f"refusing to listen on {host or 'all interfaces'} without a key. "
            "Set SYNC_API_KEY to require one, or XCHAIN_PUBLIC=true to serve reads to anyone"
        )
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=1024
        )
    except OSError as error:
        raise XchainError(
            f"cannot listen on {host} port {port}: {error.strerror}; choose another with --port"
        ) from None


def prepare() -> None:
    allocator.share_one_arena()
    for name in settings.UNSUPPORTED:
        log.warning("%s is set, but has no effect", name)
    schema.prepare(logins=True)
    logins.add_permissions()
    chains.ensure_indexes()


@contextmanager
def watched(role: str) -> Iterator[None]:
    """Reports on this process meanwhile, and takes its turn at the alerts."""

    def details() -> dict[str, Any]:
        return {
            "standing": standing.of_streams(service.current),
            "broker": bool(settings.BROKER_URL) and role != "serve",
        }

    with presence.present(role, details), monitoring():
        yield


@contextmanager
def syncing(sources: Sequence[str] = (), *, follow: bool) -> Iterator[None]:
    """Serves the EVM chains meanwhile. With a hub, also serves or replicates XChain's databases."""
    with ExitStack() as running:
        running.enter_context(service.current.serving_chains())
        if sources and settings.SYNC.enabled:
            settings.SYNC.mode = "client"
        if settings.SYNC.enabled and (follow or settings.SYNC.mode == "server"):
            running.enter_context(service.current.running(sources, lambda: os.kill(os.getpid(), signal.SIGTERM)))
        yield


def serve(listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM. Then it takes no new connection, and finishes the requests that it has."""
    with suppress(KeyboardInterrupt):  # before it was up
        _serve(listener)
    workers.stop_all()  # the console's tasks


def _url(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _serve(listener: socket.socket) -> None:
    from xchain.flow import PacedServer  # installs Twisted's reactor, so it comes first

    # isort: split
    from daphne.http_protocol import WebRequest
    from twisted.internet import reactor

    from xchain import health
    from xchain.asgi import application

    class Adopting(PacedServer):
        """Daphne's own `fd:` endpoint takes IPv4 alone."""

        def adopt(self) -> None:
            listener.setblocking(False)
            self._port = reactor.adoptStreamPort(listener.fileno(), listener.family, self.http_factory)
            host, port = listener.getsockname()[:2]
            listener.close()  # Twisted has a copy
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: reactor.callFromThread(self._drain))
            print(f"Serving on {_url(host, port)}/", flush=True)
            if welcome:
                own = _url("localhost" if ipaddress.ip_address(host).is_unspecified else host, port)
                print(logins.invitation(own + welcome), flush=True)

        def _drain(self) -> None:
            if health.draining.is_set():  # asked twice
                self.stop()
                return
            health.draining.set()
            self._port.stopListening()
            self._stop_when_idle(time.monotonic() + _DRAIN_SECONDS)

        async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
            """A client that keeps its connection busy would hold up the stop, and then lose a request."""
            if message["type"] == "http.response.start" and health.draining.is_set() and protocol.channel:
                protocol.channel.persistent = False
                protocol.setHeader(b"Connection", b"close")
            await super().handle_reply(protocol, message)

        def _stop_when_idle(self, deadline: float) -> None:
            requests = [own for own, state in self.connections.items() if "disconnected" not in state]
            if time.monotonic() < deadline and any(isinstance(own, WebRequest) for own in requests):
                asyncio.get_event_loop().call_later(0.05, self._stop_when_idle, deadline)
            else:
                asyncio.get_event_loop().call_later(0.1, self.stop)  # the last reply is still in a buffer

    welcome = logins.welcome_path()
    connection.close()
    gc.freeze()
    if is_loopback(host := listener.getsockname()[0]):
        settings.ALLOWED_HOSTS.append(host)
    server = Adopting(
        application,
        endpoints=["placeholder"],
        signal_handlers=False,
        websocket_timeout=-1,
        ping_interval=settings.SYNC.ping_seconds,
        ping_timeout=max(settings.SYNC.ping_seconds, 1),
        websocket_max_message_size=2**16,
    )
    server.endpoints, server.ready_callable = [], server.adopt
    server.run()
