"""One sync server, as an EVM replica asks it."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from indexer.evm import checks, profiles, scrutiny
from indexer.evm.records import Check, Header
from indexer.models import Chain
from sync.client.contacts import Contact
from sync.client.peer import Peer
from sync.errors import Refused, Unreachable
from sync.evm import wire
from sync.evm.dataset import stream_of
from xchain.core import spans
from xchain.core.errors import one_line

_Pairs = list[tuple[wire.Number, wire.Number]]


class _Mark(msgspec.Struct):
    block_index: wire.Number
    identity: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{64}\Z")]


class Extent(msgspec.Struct):
    """What a source says that it has."""

    schema_version: int
    marks: list[_Mark]
    ranges: _Pairs
    stages: dict[str, _Pairs]
    traces_on: bool
    traces_unavailable: _Pairs
    trace_style: Annotated[str, msgspec.Meta(pattern=r"^\w{0,16}\Z")]

    def held(self, stage: str | None = None) -> list[range]:
        return spans.of_pairs(self.ranges if stage is None else self.stages.get(stage, []))


class Lie(Exception):
    """A source's rows do not fit the hashes that it gave for them."""


class Upstream(Contact):
    def __init__(self, url: str, chain: Chain) -> None:
        super().__init__(Peer(url, stream_of(chain.chain_id)))
        self.url, self._chain = url, chain
        self.extent: Extent | None = None

    def hash_at(self, number: int | None) -> bytes:
        """Empty if it lacks that block. It also brings `extent` up to date."""
        query = "" if number is None else f"?from={number}&to={number}"
        reply = self.peer.get(self.peer.path("marks", query))
        if reply is None:
            raise Unreachable(f"it does not serve {self._chain}")
        if (version := reply.get("schema_version")) != wire.VERSION:
            raise Refused(f"its pages are of version {one_line(version, 20)}, and this release reads {wire.VERSION}")
        try:
            self.extent = msgspec.convert(reply, Extent)
        except msgspec.ValidationError as error:
            raise Refused(f"its marks are malformed: {one_line(error)}") from None
        if isinstance(self.error, Unreachable):
            self.succeeded()
        return next((bytes.fromhex(mark.identity) for mark in self.extent.marks if mark.block_index == number), b"")

    def _page(self, path: str) -> wire.Page | None:
        data = self.peer.get_bytes(path, wire.MAX_PAGE_BYTES, 120)
        return None if data is None else wire.unpack(data, self._chain.chain_id)

    def page(self, part: str, span: range) -> wire.Page | None:
        """Some of the span's first blocks."""
        page = self._page(self.peer.path("snapshot", f"/since/{span.start}?to={span[-1]}&part={part}"))
        if page and not (page.top and 0 < len(page.rows) <= len(span)):
            raise Refused("its page is malformed: it is empty, or longer than asked for")
        return page if page and page.first == span.start else None

    def whole(self, part: str, span: range, top: bytes | None = None) -> list[msgspec.Raw] | None:
        """None unless it has all of the span, on the chain that ends in `top`."""
        rows: list[msgspec.Raw] = []
        while page := self.page(part, span[len(rows) :]):
            if len(rows := rows + page.rows) == len(span):
                return rows if top in (None, page.top) else None
        return None

    def headers(self, span: range) -> list[Header] | None:
        """Each fits its hash, and links to the one before."""
        if (rows := self.whole("headers", span)) is None:
            return None
        headers = [wire.to_header(wire.read(row, wire.HeaderRow)) for row in rows]
        for header in headers if Check.HEADER not in self._chain.waived else ():
            if fault := checks.header_fault(
                header, profiles.detect(header, self._chain.chain_id)
            ) or scrutiny.header_fault(header):
                page = self.page("blocks", range(header.number, header.number + 1))
                if not (page and wire.to_block(page.rows[0])[1]):  # unless it says that it waived a check
                    raise Lie(f"block {header.number}: {fault}")
                hint = f"If this chain does not hash as Ethereum does, add --unchecked {self._chain.chain_id}:header"
                raise Refused(f"block {header.number}: {fault}. {hint}")
        check_links(span.start, headers)
        return headers

    def notes(self, kind: str, row_type: Any, query: str, after: str = "") -> Iterator[tuple[wire.Page, list[Any]]]:
        """Every page, ending with an empty one."""
        while page := self._page(self.peer.path("notes", f"/{kind}?{query}&after={after}")):
            yield page, [wire.read(row, row_type) for row in page.rows]
            if not page.rows:
                return
            if not (
                isinstance(page.next, str)
                and page.next.isascii()
                and page.next.isalnum()
                and (len(page.next), page.next) > (len(after), after)
            ):
                raise Refused("its page is malformed: its cursor does not advance")
            after = page.next
        raise Unreachable(f"it does not serve {self._chain}")


def check_links(first: int, headers: list[Header]) -> None:
    for at, header in enumerate(headers):
        if header.number != first + at:
            raise Lie(f"it sent block {header.number} as block {first + at}")
        if at and header.parent_hash != headers[at - 1].hash:
            raise Lie(f"block {header.number}: its parent hash is not that of the block before")
