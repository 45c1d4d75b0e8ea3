"""Runs the web server."""

import gc
import logging
import os
import signal
import socket
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from django.conf import settings
from django.db import connection

from indexer import chains
from sync import service
from xchain.core import schema
from xchain.core.access import is_loopback
from xchain.core.commands import whole_number
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)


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
    for name in settings.UNSUPPORTED:
        log.warning("%s is set, but this release has no feature that uses it", name)
    schema.prepare(logins=True)
    chains.ensure_indexes()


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
    """Until SIGINT or SIGTERM."""
    from xchain.flow import PacedServer  # installs Twisted's reactor, so it comes first

    # isort: split
    from twisted.internet import reactor

    from xchain.asgi import application

    class Adopting(PacedServer):
        """Daphne's own `fd:` endpoint takes IPv4 alone."""

        def adopt(self) -> None:
            listener.setblocking(False)
            reactor.adoptStreamPort(listener.fileno(), listener.family, self.http_factory)
            host, port = listener.getsockname()[:2]
            print(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}/", flush=True)

    connection.close()
    gc.freeze()
    if is_loopback(host := listener.getsockname()[0]):
        settings.ALLOWED_HOSTS.append(host)
    server = Adopting(
        application,
        endpoints=["placeholder"],
        websocket_timeout=-1,
        ping_interval=settings.SYNC.ping_seconds,
        ping_timeout=max(settings.SYNC.ping_seconds, 1),
        websocket_max_message_size=2**16,
    )
    server.endpoints, server.ready_callable = [], server.adopt
    server.run()
