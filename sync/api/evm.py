"""The pages of an EVM stream."""

import re
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from django.http import StreamingHttpResponse
from rest_framework.request import Request

from indexer.models import Chain
from sync.api.base import Failure, Route, whole
from sync.evm import pages, wire
from sync.evm.dataset import Index
from sync.records import EVM
from xchain.core import keys

_builders = ThreadPoolExecutor(2)  # so that memory does not grow with the number of replicas
_NOTES = ("tokens", "contracts", "links", "abis", "signatures", "corrections")


def _height(text: str | None, name: str, default: int) -> int:
    return min(whole(text, name), keys.MAX_BLOCK + 1) if text else default


def _reply(index: Index, make: Callable[[Chain], wire.Page | None]) -> StreamingHttpResponse | None:
    def build() -> bytes | None:
        with index.reading() as reading:
            return wire.pack(page) if (page := make(reading.chain)) else None

    if (body := _builders.submit(build).result()) is None:
        return None
    headers = {"X-Snapshot-Schema-Version": str(wire.VERSION), "Content-Length": str(len(body))}
    return StreamingHttpResponse(_once(body), "application/zstd", headers=headers)


async def _once(body: bytes) -> AsyncIterator[bytes]:
    """A response lives on in a reference cycle until a collection, and a plain one would keep its body that long."""
    yield body


class Pages(Route):
    only, limit = ((EVM,), "Only EVM streams have pages"), "pages"

    def get(self, request: Request, height: str = "0", **path: str) -> StreamingHttpResponse:
        first, last = _height(height, "blockHeight", 0), _height(request.query_params.get("to"), "to", keys.MAX_BLOCK)
        if (part := request.query_params.get("part", "blocks")) not in pages.PARTS:
            raise Failure(400, f"Invalid part. Must be one of {', '.join(pages.PARTS)}")
        if not (reply := _reply(self.database, lambda chain: pages.page(chain, part, first, last))):
            raise Failure(404, f"No data available after block {first}", None)
        return reply


class Notes(Route):
    only, limit = ((EVM,), "Only EVM streams have notes"), "pages"

    def get(self, request: Request, kind: str, **path: str) -> StreamingHttpResponse | None:
        query: Any = request.query_params
        first, last = (
            min(_height(query.get(n), n, d), keys.MAX_BLOCK) for n, d in (("from", 0), ("to", keys.MAX_BLOCK))
        )
        cursor = "[0-9a-f]{40}" if kind in ("tokens", "contracts") else "[0-7]?[0-9a-f]{1,15}"
        for name, pattern in (("after", cursor), ("addresses", "[0-9a-f]{40}(,[0-9a-f]{40}){0,999}")):
            if query.get(name) and not re.fullmatch(pattern, query[name]):
                raise Failure(400, f"Invalid {name}")
        if kind not in _NOTES:
            raise Failure(400, f"Invalid kind. Must be one of {', '.join(_NOTES)}")
        addresses = list(map(bytes.fromhex, query["addresses"].split(","))) if query.get("addresses") else None
        after = query.get("after", "")
        return _reply(self.database, lambda chain: pages.notes(chain, kind, first, last, after, addresses))
