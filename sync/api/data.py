"""Schemas, snapshots and pages, and what xchain's extension adds to them."""

import re

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from rest_framework.request import Request

from sync.api.base import Failure, Route, clamped, reply, whole
from sync.records import DB_TYPES, EXTENSION, MAX_HEIGHT, Question
from sync.server.download import Busy, totals

_MARKS = 10_000


class _XChain(Route):
    only: tuple[tuple[str, ...], str] = (DB_TYPES, "This route is for XChain's databases")


class Schema(_XChain):
    subject = "Schema"

    def get(self, request: Request, **path: str) -> HttpResponse:
        with self.database.reading() as reading:
            return reply(self.stream.fields | {"tables": reading.schema()})


class _Snapshots(_XChain):
    subject, limit = "Snapshots", "incremental"


class Full(_Snapshots):
    limit = "full"

    def get(self, request: Request, **path: str) -> HttpResponseBase:
        response = self.download(lambda reading: reading.snapshot(), "No blocks in database")
        totals["snapshots_served"] += 1
        return response


class Since(_Snapshots):
    def get(self, request: Request, height: str, **path: str) -> HttpResponseBase:
        first, query = whole(height, "blockHeight"), request.query_params
        lookups = (
            "none"
            if query.get("skip_lookups") in ("1", "true")
            else "used"
            if query.get("lookups") == "used"
            else "all"
        )
        return self.download(lambda reading: reading.since(first, lookups), f"No data available after block {first}")


class Rows(_Snapshots):
    def get(self, request: Request, table: str, **path: str) -> HttpResponseBase:
        after = whole(request.query_params.get("after_id") or "0", "after_id")
        limit = clamped(request.query_params.get("limit"), 50_000, 1, 100_000)
        if table not in self.database.layout.pageable:
            raise Failure(400, f"Table not pageable: {table}", None)
        return self.download(lambda reading: reading.page(table, after, limit))


class Dispensers(_Snapshots):
    only = (("decoder",), "dispensers reconcile is decoder-only")

    def get(self, request: Request, **path: str) -> HttpResponseBase:
        tx, address = map(request.query_params.get, ("after_tx", "after_addr"))
        after = (whole(tx, "after_tx"), whole(address, "after_addr")) if tx and address else None
        return self.download(lambda reading: reading.dispensers(after))


class Marks(Route):
    subject, limit = "Marks", "pages"

    def get(self, request: Request, **path: str) -> HttpResponse:
        first = whole(request.query_params.get("from") or str(MAX_HEIGHT), "from")
        last = whole(request.query_params.get("to") or str(MAX_HEIGHT), "to")
        with self.database.reading() as reading:
            marks = reading.marks(first, min(last, first + _MARKS - 1))
            return reply({"extension": EXTENSION, "tip": reading.tip(), "marks": marks} | reading.extent())


def _buckets(request: Request) -> dict[str, list[int]]:
    wanted: dict[str, list[int]] = {}
    for item in request.query_params.get("tables", "").split(","):
        table, _, at = item.rpartition(":")
        wanted.setdefault(table, []).append(whole(at, "tables"))
    return wanted


class Digests(_XChain):
    subject = "Digests"

    def get(self, request: Request, **path: str) -> HttpResponse:
        salt, tables = map(request.query_params.get, ("salt", "tables"))
        if salt is not None and not re.fullmatch("[0-9a-f]{1,64}", salt):
            raise Failure(400, "Invalid salt")
        with self.database.snapshot_slot() as free:  # it reads as much as a snapshot does
            if not free:
                raise Busy
            with self.database.reading() as reading:
                if salt:
                    return reply(reading.answer(Question(None if tables is None else tuple(tables.split(",")), salt)))
                return reply(reading.digests(None if tables is None else _buckets(request)))


class Buckets(_XChain):
    subject = "Snapshots"

    def get(self, request: Request, **path: str) -> HttpResponseBase:
        if sum(map(len, (wanted := _buckets(request)).values())) > 64:
            raise Failure(400, "At most 64 buckets a request")
        return self.download(lambda reading: reading.buckets(wanted))
