"""The feed's WebSocket. Its URL says what it carries, and it is let in as a request to the API would be."""

import io
import json
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.exception import convert_exception_to_response
from django.http import HttpRequest
from django.urls import re_path
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from explorer_api import feed
from explorer_api.feed_reader import BLOCKS, LOGS, TRANSFERS, Subscription, message
from explorer_api.parameters import HexField, Parameters
from explorer_api.views.base import BaseView, find_chain
from indexer.models import Chain
from xchain.core.access import client_address
from xchain.core.sockets import EXTENSION, POLICY_VIOLATION, Link, headers_of, names_allowed

MOST_VALUES = 100  # of one filter

# For each stream's filters, the columns that a value is looked for in.
_FILTERS: dict[str, dict[str, tuple[str, ...]]] = {
    BLOCKS: {},
    LOGS: {name: (name,) for name in ("address", "topic0", "topic1", "topic2", "topic3")},
    TRANSFERS: {"token": ("token",), "address": ("sender", "recipient"), "from": ("sender",), "to": ("recipient",)},
}

_open: Counter[str] = Counter()  # by client


class _AnyOf(serializers.Field[frozenset[bytes], str, str, Any]):
    """Addresses, or topics, between commas. An address as a topic is padded to a word."""

    def to_internal_value(self, data: str) -> frozenset[bytes]:
        if len(values := data.split(",")) > MOST_VALUES:
            raise serializers.ValidationError(f"At most {MOST_VALUES} values.")
        sizes = (32, 20) if str(self.field_name).startswith("topic") else (20,)
        return frozenset(HexField(*sizes).to_internal_value(value).rjust(sizes[0], b"\0") for value in values)


_PARAMETERS: dict[str, Any] = {
    stream: type("Filters", (Parameters,), {name: _AnyOf(required=False) for name in filters})
    for stream, filters in _FILTERS.items()
}


class _Admission(BaseView):
    def get(self, request: Request, chain_id: str, stream: str) -> Response:
        given = _PARAMETERS[stream].read(request.query_params)
        conditions = frozenset((_FILTERS[stream][name], values) for name, values in given.items())
        return Response((find_chain(chain_id), Subscription(stream, conditions)))


def _admit(scope: dict[str, Any]) -> tuple[int, Any]:
    """A status, with the chain and the subscription or else an error."""

    def view(request: HttpRequest) -> Any:
        return _Admission.as_view()(request, **scope["url_route"]["kwargs"])

    request = ASGIRequest(scope | {"method": "GET"}, io.BytesIO())
    if (origin := request.headers.get("origin")) and urlsplit(origin).netloc != request.headers.get("host"):
        request.COOKIES = {}  # a browser sends them for any page, and no CORS hides the answer
    reply: Any = SessionMiddleware(AuthenticationMiddleware(convert_exception_to_response(view)))(request)
    return reply.status_code, reply.data if isinstance(reply, Response) else json.loads(reply.content)


class FeedConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    channel_layer_alias = None  # events come from this process's reader
    _joined: tuple[Chain, Link, str] | None = None

    async def connect(self) -> None:
        headers, link = headers_of(self.scope), self.scope.get("extensions", {}).get(EXTENSION)
        if not (link and names_allowed(headers) and self.scope["query_string"].isascii()):
            await self.close()
            return
        status, answer = await database_sync_to_async(_admit, thread_sensitive=False)(self.scope)
        if status in (401, 403):
            link.deny(status)
            return
        await self.accept()  # also to refuse: a browser shows nothing of a failed handshake
        address = client_address((self.scope.get("client") or [""])[0], headers.get("x-forwarded-for", ""))
        if status == 200 and _open[address] >= (most := settings.SYNC.sockets_per_address):
            status, answer = 429, {"error": f"One client may have {most} feeds open.", "code": "throttled"}
        if status != 200:
            link.send([message("error", **answer)])
            link.close(POLICY_VIOLATION, answer["code"])
            return
        chain, subscription = answer
        self._joined = chain, link, address
        _open[address] += 1
        feed.join(chain, link, subscription)

    async def disconnect(self, code: int) -> None:
        if self._joined:
            chain, link, address = self._joined
            feed.leave(chain, link)
            _open[address] -= 1
            if not _open[address]:
                del _open[address]


sockets = [
    re_path(
        rf"^api/v1/chains/(?P<chain_id>[0-9]{{1,78}})/feed/(?P<stream>{'|'.join(_FILTERS)})/?$", FeedConsumer.as_asgi()
    )
]
