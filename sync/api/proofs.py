"""The transparency log and checkpoints."""

from django.http import HttpResponse
from rest_framework.request import Request

from sync.api.base import Failure, Route, clamped, reply, whole
from sync.records import EVM, MAX_HEIGHT
from sync.server import transparency


class _Transparency(Route):
    subject, limit = "Transparency log", "transparency"
    only = (("indexer", EVM), "Transparency log is indexer-only")


class Roots(_Transparency):
    only = (("indexer", EVM), "Transparency log is indexer-only. Decoder DB has no synthetic chain-of-state hashes.")

    def get(self, request: Request, **path: str) -> HttpResponse:
        page = clamped(request.query_params.get("page"), 0, 0, MAX_HEIGHT)
        limit = clamped(request.query_params.get("limit"), 100, 1, 1000)
        with self.database.reading() as reading:
            total, results = reading.log.page(page * limit, limit)
        return reply({"page": page, "limit": limit, "total": total, "results": results})


class Proof(_Transparency):
    def get(self, request: Request, height: str, **path: str) -> HttpResponse:
        with self.database.reading() as reading:
            number = clamped(height, 0, 0, MAX_HEIGHT)
            if not (number and (proof := transparency.proof(reading.log, number))):
                raise Failure(404, "Block not found")
        return reply(proof)


class LatestRoot(_Transparency):
    def get(self, request: Request, **path: str) -> HttpResponse:
        with self.database.reading() as reading:
            return reply(reading.log.epoch() or {"epoch": None, "merkle_root": None})


class Checkpoint(Route):
    mode, limit = None, "incremental"
    only = (("indexer",), "Checkpoints are indexer-only")

    def get(self, request: Request, which: str, **path: str) -> HttpResponse:
        if which == "range":
            first, last = (whole(request.query_params.get(name), name) for name in ("from", "to"))
            if first > last:
                raise Failure(400, "from must not be above to")
        else:
            first, last = (0, MAX_HEIGHT) if which == "latest" else (whole(which, "height"),) * 2
        with self.database.reading() as reading:
            found = reading.checkpoints(first, last, latest=which == "latest")
        if which != "range" and not found:
            raise Failure(404, "No checkpoints" if which == "latest" else "No checkpoint at that height")
        return reply({"checkpoints": found} if which == "range" else found[0])
