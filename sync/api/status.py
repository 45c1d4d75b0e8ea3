"""Status, the catalog, validators' heartbeats, and clearing a halt."""

import logging
import math
import time
from typing import Any

from django.http import HttpResponse
from rest_framework.request import Request

from sync import service
from sync.api.base import Failure, Route, nested, reply, stamped
from sync.records import EVM, Json, Stream, is_height, timestamp
from sync.server.poller import Poller
from xchain.core import wakeups
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

_CATALOG_SECONDS = 30


def _away(stream: Stream, error: XchainError) -> Json:
    """One database that is away must not hide the others."""
    log.error("%s: %s", stream, error)
    return {"block_height": None, "error": "The database does not answer."}


class Status(Route):
    mode = None

    def get(self, request: Request, **path: str) -> HttpResponse:
        addresses = request.auth == "key" or request.user.is_staff
        if path:
            self.find(service.current.databases)
            return stamped(service.current.status(self.stream, addresses=addresses), self.stream)
        rows = {}
        for stream in service.current.databases:
            try:
                rows[stream] = service.current.status(stream, addresses=addresses)
            except XchainError as error:
                rows[stream] = _away(stream, error)
        return stamped(nested(rows))


class Catalog(Route):
    mode = None
    _cached: tuple[float, Json] = (0, {})

    def get(self, request: Request) -> HttpResponse:
        until, body = Catalog._cached
        databases = service.current.databases
        if time.monotonic() >= until or len(body["databases"]) != len(databases):
            rows: list[Json] = []
            for stream, database in databases.items():
                rows.append({"coin": stream.chain, "network": stream.network, "dbType": stream.db_type})
                try:
                    with database.reading() as reading:
                        rows[-1] |= reading.sizes()
                except XchainError as error:
                    rows[-1] |= _away(stream, error)
            body = {"generated_at": timestamp(), "databases": rows}
            Catalog._cached = (time.monotonic() + _CATALOG_SECONDS, body)
        return reply(body)


class _ValidatorRoute(Route):
    subject = "Validator routes"

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if service.current.active and not service.current.ready:
            raise Failure(503, "Service is starting")


class Heartbeat(_ValidatorRoute):
    limit = "heartbeat"

    def post(self, request: Request, **path: str) -> HttpResponse:
        body = request.data if isinstance(request.data, dict) else {}
        name, height, block_time = map(body.get, ("validator_id", "applied_height", "applied_block_time"))
        if not (isinstance(name, str) and name.strip() and len(name) <= 256 and not _has_surrogates(name)):
            raise Failure(400, "validator_id must be a non-empty string (max 256 chars)")
        if not is_height(height):
            raise Failure(400, "applied_height must be a non-negative integer")
        if not (
            block_time is None or is_height(block_time) or (type(block_time) is float and math.isfinite(block_time))
        ):
            raise Failure(400, "applied_block_time must be a number")
        self.find(service.current.pollers)
        wakeups.announce(service.HEARTBEATS, list(self.stream), name.strip(), height, block_time)
        return reply({"ok": True})


def _has_surrogates(text: str) -> bool:
    return any("\ud800" <= character <= "\udfff" for character in text)


class ValidatorStatus(_ValidatorRoute):
    def get(self, request: Request, **path: str) -> HttpResponse:
        def row(poller: Poller) -> Json:
            return poller.validators.describe(head.height if (head := poller.head) else None)

        if path:
            return stamped(row(self.find(service.current.pollers)), self.stream)
        return stamped(nested({stream: row(poller) for stream, poller in service.current.pollers.items()}))


class ClearHalt(Route):
    mode, subject = "client", "Halts"

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        if request.auth != "key" and not request.user.is_superuser:
            self._count(request)
            raise Failure(401, "Unauthorized", "UNAUTHORIZED")

    def post(self, request: Request, **path: str) -> HttpResponse:
        owner = self.database if self.stream.db_type == EVM else self.find(service.current.followers).replica
        if not (was := owner.clear_halt()):
            return reply({"ok": True, "halted": False, "message": "This stream is not halted"})
        return reply({"ok": True, "cleared": True, "was": was, "note": "It halts again if the cause remains"})
