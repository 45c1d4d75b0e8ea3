"""What the sync routes share: the order of their checks, and xchain-sync's errors."""

import logging
import re
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.db import Error
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from rest_framework import exceptions
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from sync import documents, service
from sync.api import limits
from sync.records import DB_TYPES, EVM, Document, Json, Stream, timestamp
from sync.server.download import Busy, Download
from xchain.core.access import client_address, cors_origin
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

_BODY_BYTES = 16 * 2**10
_CODES = {400: "BAD_REQUEST", 403: "FORBIDDEN", 404: "NOT_FOUND", 500: "INTERNAL_ERROR", 503: "SERVICE_UNAVAILABLE"}
_LIMITED = {
    "full": "Full snapshot",
    "incremental": "Incremental snapshot",
    "transparency": "Transparency endpoint",
    "heartbeat": "Heartbeat",
}


class Failure(Exception):
    def __init__(self, status: int, text: str, code: str | None = "") -> None:
        """`code` is by default that of the status; None leaves it out."""
        self.status, self.body = status, {"error": text} | ({} if code is None else {"code": code or _CODES[status]})


def whole(text: str | None, name: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text or "") or int(text or 0) >= 2**64:
        raise Failure(400, f"Invalid {name}")
    return int(text or 0)


def clamped(text: str | None, default: int, lowest: int, highest: int) -> int:
    return min(max(int(text or 0), lowest), highest) if re.fullmatch("-?[0-9]{1,20}", text or "") else default


def reply(body: object) -> HttpResponse:
    return HttpResponse(documents.encode(body), content_type="application/json; charset=utf-8")


def stamped(body: Json, stream: Stream | None = None) -> HttpResponse:
    return reply(body | (stream.fields if stream else {}) | {"last_updated": timestamp()})


def nested(rows: dict[Stream, Json]) -> Json:
    tree: Json = {}
    for stream, row in rows.items():
        tree.setdefault(stream.chain, {}).setdefault(stream.network, {})[stream.db_type] = row
    return tree


class Route(APIView):
    limit: str | None = None
    mode: str | None = "server"
    subject = "Route"  # in the refusal by the other mode
    only: tuple[tuple[str, ...], str] | None = None  # dbTypes, and the refusal of others
    stream: Stream

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if request.method == "OPTIONS":  # a browser's preflight carries no key
            self.format_kwarg = None
            return
        super().initial(request, *args, **kwargs)
        path = [kwargs.get(name, "") for name in Stream._fields]
        self.stream = Stream(*path)
        self._count(request)
        if int(request.META.get("CONTENT_LENGTH") or 0) > _BODY_BYTES:
            raise Failure(413, "Request body too large", "PAYLOAD_TOO_LARGE")
        if self.mode not in (None, settings.SYNC.mode) and self.stream.db_type != EVM:
            raise Failure(403, f"{self.subject} only available in {self.mode} mode")
        if any(path) and self.stream.db_type not in (*DB_TYPES, EVM):
            raise Failure(400, "Invalid dbType. Must be 'indexer' or 'decoder'")
        if self.only and self.stream.db_type not in self.only[0]:
            raise Failure(400, self.only[1])

    def _count(self, request: Request) -> None:
        address = client_address(request.META.get("REMOTE_ADDR", ""), request.headers.get("x-forwarded-for", ""))
        # A replica that bootstraps by pages needs more requests than the general limit gives.
        self.headers |= limits.count("pages" if self.limit == "pages" else "general", address)
        if "Retry-After" in self.headers:
            raise Failure(429, "Too many requests", "RATE_LIMITED")
        if self.limit in _LIMITED:
            by_stream = self.limit in ("full", "incremental") and self.stream in service.current.databases
            self.headers |= limits.count(self.limit, address, by_stream and self.stream)
            if "Retry-After" in self.headers:
                raise Failure(429, f"{_LIMITED[self.limit]} rate limit exceeded. Try again later.", None)

    def options(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        allowed = {
            "Access-Control-Allow-Methods": "GET,POST",
            "Access-Control-Allow-Headers": "authorization,content-type",
        }
        return HttpResponse(status=204, headers=allowed if settings.SYNC.origins else {})

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if origin := cors_origin(request.headers.get("origin")):
            self.headers |= {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
        return super().finalize_response(request, response, *args, **kwargs)

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, exceptions.NotAuthenticated | exceptions.AuthenticationFailed):
            self.headers["WWW-Authenticate"] = "Bearer"
            exc = Failure(401, "Unauthorized", None)
        elif isinstance(exc, exceptions.APIException):
            exc = Failure(exc.status_code, str(exc.detail), _CODES.get(exc.status_code, "BAD_REQUEST"))
        elif isinstance(exc, Busy):
            self.headers["Retry-After"] = "30"
            exc = Failure(503, "Too many snapshots at once. Try again later.", "SNAPSHOT_BUSY")
        if not isinstance(exc, Failure):
            log.error("%s failed: %s", type(self).__name__, exc, exc_info=not isinstance(exc, XchainError | Error))
            exc = Failure(500, "Internal server error")
        return Response(exc.body, exc.status)

    def find(self, among: dict[Stream, Any]) -> Any:
        if self.stream not in among:
            raise Failure(404, "Chain/network/dbType not found")
        return among[self.stream]

    @property
    def database(self) -> Any:
        return self.find(service.current.databases)

    def download(self, make: Callable[[Any], Document | None], missing: str = "") -> HttpResponseBase:
        body = Download(self.database, make)
        if (headers := body.headers()) is None:
            raise Failure(404, missing, None)
        return StreamingHttpResponse(body, "application/json", headers=headers | {"Content-Encoding": "gzip"})
