"""/subscribe: a stream's events over a WebSocket."""

from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qs

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings

from sync import documents, service
from sync.errors import Refused
from sync.records import Stream, is_height
from sync.server.broadcast import Subscriber
from sync.server.poller import Poller
from xchain.core.access import client_address, holds_key, is_open_to
from xchain.core.sockets import EXTENSION, POLICY_VIOLATION, headers_of, names_allowed

_open: Counter[str] = Counter()


class Subscription(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = None  # events come from this process's poller
    _joined: tuple[Poller, Subscriber] | None = None

    async def dispatch(self, message: dict[str, Any]) -> None:
        """Without the base class's hop to a thread for Django's connections, which nothing here uses."""
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        headers = headers_of(self.scope)
        link, peer = self.scope.get("extensions", {}).get(EXTENSION), (self.scope.get("client") or [""])[0]
        if not (link and names_allowed(headers)):
            await self.close()
        elif not (holds_key(headers.get("authorization", "").encode("latin-1")) or is_open_to(peer)):
            link.deny(401)
        elif not (poller := service.current.pollers.get(Stream(**self.scope["url_route"]["kwargs"]))):
            link.deny(None)
        else:
            await self.accept()
            address = client_address(peer, headers.get("x-forwarded-for", ""))
            if _open[address] >= settings.SYNC.sockets_per_address:
                link.close(POLICY_VIOLATION, "Too many connections from this IP")
                return
            infra = parse_qs(self.scope["query_string"].decode()).get("sync_mode") == ["infra-only"]
            self._joined = poller, Subscriber(link, address, "infra-only" if infra else "full")
            _open[address] += 1
            poller.broadcast.join(self._joined[1])

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        with suppress(Refused):
            match documents.decode(text_data or "", ""):
                case {"type": "heartbeat", "appliedBlock": height} if is_height(height) and self._joined:
                    self._joined[1].applied = height

    async def disconnect(self, code: int) -> None:
        if self._joined:
            poller, subscriber = self._joined
            poller.broadcast.leave(subscriber)
            _open[subscriber.address] -= 1
            if not _open[subscriber.address]:
                del _open[subscriber.address]
