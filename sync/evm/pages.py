"""Reads stored rows into pages."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import zstandard
from django.db.models import Q, QuerySet

from indexer import store
from indexer.evm import traces
from indexer.evm.transfers import ERC20, ERC1155
from indexer.models import (
    CORE,
    BalanceCorrection,
    Block,
    Chain,
    Contract,
    Log,
    Signature,
    Token,
    Trace,
    Transaction,
    Withdrawal,
)  # fmt: skip
from indexer.stages.balances import account_bounds
from indexer.stages.traces import UNAVAILABLE, Traces
from sync.evm import wire
from xchain.core import bulk, keys, spans
from xchain.core.fields import json_text, sqlite_uint256

_PAGE_BYTES = 4 * 2**20  # it ends with the step that passes this
_CUT_BYTES = 16 * 2**20  # or within a step, with the block that passes this, to stay within what clients take
_STEP_BLOCKS, _STEP_TRANSACTIONS = 250, 1000
_NOTES, _ABIS = wire.MAX_PAGE_ROWS, 20

Reader = Callable[[Chain, range], Iterator[Any]]


def _by_block(model: Any, chain: Chain, span: range) -> dict[int, list[bulk.Row]]:
    found = defaultdict(list)
    for row in bulk.read_plain(model, chain.bounds(span.start, span[-1])):
        found[keys.block_of(row[0])].append(row)
    return found


def headers(chain: Chain, span: range) -> Iterator[Any]:
    return (row[3:] for row in bulk.read_plain(Block, chain.bounds(span.start, span[-1])))


def blocks(chain: Chain, span: range) -> Iterator[Any]:
    transactions, logs, withdrawals = (_by_block(model, chain, span) for model in (Transaction, Log, Withdrawal))
    for key, _, waived, *header in bulk.read_plain(Block, chain.bounds(span.start, span[-1])):
        number = header[0]
        own_logs = [(row[1] - key, *row[2:]) for row in logs[number]]
        yield (
            waived,
            header,
            [row[2:] for row in transactions[number]],
            own_logs,
            [row[1:] for row in withdrawals[number]],
        )


def _packed_traces(chain: Chain, span: range) -> Iterator[list[bytes] | None]:
    stored, gone = _by_block(Trace, chain, span), spans.intersect(chain.indexed(UNAVAILABLE), [span])
    for number in span:
        yield None if any(number in part for part in gone) else [row[1] for row in stored[number]]


def trace_lists(chain: Chain, span: range) -> Iterator[Any]:
    unzip = zstandard.ZstdDecompressor().decompress
    return (own and [msgspec.Raw(unzip(packed)) for packed in own] for own in _packed_traces(chain, span))


def trace_digests(chain: Chain, span: range) -> Iterator[Any]:
    return (None if own is None else wire.traces_digest(map(traces.unpack, own)) for own in _packed_traces(chain, span))


def content_digests(chain: Chain, span: range) -> Iterator[Any]:
    return (wire.contents_digest(wire.to_block(msgspec.Raw(wire.encode(row)))[0]) for row in blocks(chain, span))


PARTS: dict[str, tuple[str, Reader]] = {
    "blocks": (CORE, blocks),
    "headers": (CORE, headers),
    "traces": (Traces.name, trace_lists),
    "block-digests": (CORE, content_digests),
    "trace-digests": (Traces.name, trace_digests),
}


def _steps(chain: Chain, span: range, *, by_transactions: bool) -> Iterator[range]:
    """Parts that are small enough to read at once."""
    while span:
        step, held = span[:_STEP_BLOCKS], 0
        counts = Block.objects.filter(pk__range=chain.bounds(step.start, step[-1])).order_by("pk")
        for number, count in counts.values_list("number", "transaction_count") if by_transactions else ():
            if (held := held + count) >= _STEP_TRANSACTIONS and number != step[-1]:
                yield range(step.start, number + 1)
                step, held = range(number + 1, step.stop), 0
        yield step
        span = span[_STEP_BLOCKS:]


def page(chain: Chain, part: str, first: int, last: int) -> wire.Page | None:
    """It starts at the first such block that is indexed, and has no gap."""
    stage, read = PARTS[part]
    if not (held := spans.intersect(chain.indexed(stage), [range(first, min(last, keys.MAX_BLOCK) + 1)])):
        return None
    rows, size = list[msgspec.Raw](), 0
    for step in _steps(chain, held[0][: wire.MAX_PAGE_ROWS], by_transactions=part != "headers"):
        for row in read(chain, step):
            rows.append(msgspec.Raw(wire.encode(row)))
            if (size := size + len(rows[-1])) >= _CUT_BYTES:
                break
        if size >= _PAGE_BYTES:
            break
    end = held[0].start + len(rows)
    following = next((span.start for span in spans.without(held, [range(end)])), None)
    return wire.Page(wire.VERSION, str(chain.chain_id), held[0].start, following, store.hash_at(chain, end - 1), rows)


def _probed(model: Any, chain: Chain, first: int, addresses: list[bytes] | None) -> QuerySet[Any, Any]:
    rows: QuerySet[Any, Any] = model.objects.filter(pk__range=account_bounds(chain))
    if addresses is not None:
        return rows.filter(pk__in=list(map(chain.address_key, addresses)))
    return model.objects.filter(Q(read_at__gte=first) | Q(read_at=None), chain=chain) if first else rows


def notes(chain: Chain, kind: str, first: int, last: int, after: str, addresses: list[bytes] | None) -> wire.Page:
    """What no header commits to. `after` is the `next` of the page before."""
    query: QuerySet[Any, Any]
    convert: Callable[..., Any] = lambda *row: row  # noqa: E731
    if kind == "tokens":
        columns = ("address", "read_at", "standard", "wraps_ether", "unindexed_ids", "name", "symbol", "decimals")
        query = _probed(Token, chain, first, addresses).values_list("pk", *columns, "total_supply")
        convert = lambda *row: (*row[:-1], sqlite_uint256(row[-1]))  # noqa: E731
    elif kind == "contracts":
        query = _probed(Contract, chain, first, addresses).values_list("pk", "address", "read_at", "has_code")
    elif kind == "links":
        query = chain.links.filter(block__gte=first).values_list("pk", "proxy", "target", "kind", "block")
    elif kind == "abis":
        query = chain.abis.values_list("pk", "address", "version", "name", "source", "verified", "abi", "added_at")
        convert = lambda *row: (*row[:-2], json_text(row[-2]), int(row[-1].timestamp()))  # noqa: E731
    elif kind == "signatures":
        query = Signature.objects.values_list("pk", "selector", "text", "source")
        convert = lambda selector, *row: (len(selector), *row)  # noqa: E731
    else:
        return _corrections(chain, first, last, after)
    if after:
        query = query.filter(
            pk__gt=chain.address_key(bytes.fromhex(after)) if kind in ("tokens", "contracts") else int(after, 16)
        )
    found = list(query.order_by("pk")[: _ABIS if kind == "abis" else _NOTES])
    return _notes_page(chain, last, [row[0] for row in found], [convert(*row[1:]) for row in found])


def _corrections(chain: Chain, first: int, last: int, after: str) -> wire.Page:
    query = BalanceCorrection.objects.filter(pk__range=chain.bounds(first, last), pk__gt=int(after or "-1", 16))
    found = list(query.order_by("pk")[:_NOTES])
    standards = bulk.fetch(Token, list({chain.address_key(row.token) for row in found}), "standard")

    def standard(row: BalanceCorrection) -> int:
        own = standards.get(chain.address_key(row.token), [None])[0]
        return ERC1155 if row.token_id is not None else own or ERC20

    rows = [
        (
            row.block_number,
            standard(row),
            row.token,
            sqlite_uint256(row.token_id),
            row.holder,
            sqlite_uint256(row.actual),
        )
        for row in found
    ]
    return _notes_page(chain, last, [row.pk for row in found], rows)


def _notes_page(chain: Chain, last: int, pks: list[Any], rows: list[Any]) -> wire.Page:
    cursor = None if not pks else pks[-1][1:].hex() if isinstance(pks[-1], bytes) else f"{pks[-1]:x}"
    encoded = [msgspec.Raw(wire.encode(row)) for row in rows]
    return wire.Page(wire.VERSION, str(chain.chain_id), None, cursor, store.hash_at(chain, last), encoded)
