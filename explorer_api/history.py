"""An address's transactions, token transfers and internal transactions, as one list."""

from typing import Any

from django.db.models import Q

from explorer_api import presenters, queries, shapes
from explorer_api.filters import Filter
from explorer_api.presenters import Json
from indexer.models import Chain
from xchain.core import keys

SUCCEEDED = Filter(Q(success=True))

# In the order that they have within a transaction.
_KINDS: dict[str, Any] = {
    "transaction": (queries.transactions, (), presenters.transaction),
    "token_transfer": (queries.transfers, (), presenters.transfer),
    "internal_transaction": (queries.internal_transactions, (SUCCEEDED,), presenters.internal_transaction),
}


def page(
    chain: Chain, address: bytes, *, limit: int, order: str, cursor: list[int] | None = None, **window: Any
) -> tuple[list[Json], str | None]:
    places: list[Any] = list(cursor) if cursor else [None] * len(_KINDS)
    merged, more = [], False
    for at, (rows, conditions, _) in enumerate(_KINDS.values()):
        found, after = queries.page(
            rows(), chain, *conditions, limit=limit, order=order, cursor=places[at], address=address, **window
        )
        merged += [(getattr(row, "transaction_id", row.id), at, row.id, row) for row in found]
        more = more or after is not None
    taken = sorted(merged, key=lambda entry: entry[:3], reverse=order == "desc")[:limit]
    entries = [_entry(list(_KINDS)[at], row) for _, at, _, row in taken]
    if not more and len(merged) <= limit:
        return entries, None
    # A list that gave no row goes on from the edge of the last entry's block.
    block = keys.block_of(taken[-1][0])
    edge = keys.pack(0, block + 1) if order == "desc" else max(keys.pack(0, block) - 1, 0)
    places = [edge if place is None else place for place in places]
    for _, at, key, _ in taken:
        places[at] = key - chain.key(0)
    return entries, "-".join(map(str, places))


def extent(chain: Chain, address: bytes) -> tuple[int | None, int | None]:
    """The first and last block in which it sent or was sent a transaction or a token."""
    ends = queries.ends(chain, address)
    return (keys.block_of(min(ends)), keys.block_of(max(ends))) if ends else (None, None)


def _entry(kind: str, row: Any) -> Json:
    whole = {"success": True} | _KINDS[kind][2](row) | {"type": kind}
    whole.setdefault("transaction_hash", whole.get("hash"))
    return {name: whole.get(name) for name in shapes.HISTORY_ENTRY["properties"]}
