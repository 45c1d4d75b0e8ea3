"""Reads the index. Every list is paged by key, so a deep page costs what the first one does."""

from collections.abc import Sequence
from typing import Any, TypeVar

from django.db.models import QuerySet

from indexer.models import (
    BalanceCorrection,
    Block,
    BlockRow,
    Chain,
    CreatedContract,
    InternalTransaction,
    Log,
    TokenTransfer,
    Transaction,
    Withdrawal,
)
from xchain.core import keys

Row = TypeVar("Row", bound=BlockRow)

# The columns that `address` is looked for in.
ADDRESS_COLUMNS: dict[type[BlockRow], Sequence[str]] = {
    Block: ["miner"],
    Transaction: ["sender", "recipient", "contract_address"],
    Log: ["address"],
    TokenTransfer: ["sender", "recipient"],
    Withdrawal: ["address"],
    InternalTransaction: ["sender", "recipient"],
    CreatedContract: ["address", "creator"],
    BalanceCorrection: ["holder"],
}


def blocks() -> QuerySet[Block]:
    return Block.objects.all()


def withdrawals() -> QuerySet[Withdrawal]:
    return Withdrawal.objects.all()


def transactions() -> QuerySet[Transaction]:
    return _joined(Transaction.objects.all(), "block", "block__hash", "block__timestamp")


def logs() -> QuerySet[Log]:
    return with_transaction(Log.objects.all())


def transfers() -> QuerySet[TokenTransfer]:
    return with_transaction(TokenTransfer.objects.all())


def with_transaction(rows: QuerySet[Row]) -> QuerySet[Row]:
    block = "transaction__block"
    return _joined(rows, block, "transaction__hash", f"{block}__hash", f"{block}__timestamp")


def _joined(rows: QuerySet[Row], path: str, *columns: str) -> QuerySet[Row]:
    return rows.select_related(path).only(*(field.name for field in rows.model._meta.concrete_fields), *columns)


def by_hash(rows: QuerySet[Row], chain: Chain, hash: bytes) -> Row | None:
    # Sorted here: given the key's range and order, a planner may walk the whole table instead of the hash index.
    low, high = chain.bounds()
    return min((row for row in rows.filter(hash=hash) if low <= row.id <= high), key=lambda row: row.id, default=None)


def block(chain: Chain, which: int | bytes) -> Block | None:
    if isinstance(which, bytes):
        return by_hash(blocks(), chain, which)
    return blocks().filter(pk=chain.key(which)).first()


def block_number(chain: Chain, which: int | bytes | None) -> int | None:
    """A hash that is not indexed gets a number that no block has."""
    if not isinstance(which, bytes):
        return which
    found = by_hash(blocks().only("number"), chain, which)
    return found.number if found else keys.MAX_BLOCK


def page(
    rows: QuerySet[Row],
    chain: Chain,
    *,
    limit: int,
    order: str,
    cursor: int | None = None,
    block: int | bytes | None = None,
    address: bytes | None = None,
    among: QuerySet[Any] | None = None,
    **exact: Any,
) -> tuple[list[Row], int | None]:
    """The rows after `cursor`, and the cursor of the next page. Cursors leave out the chain's local ordinal.

    `among` limits them to the keys of its rows, which may be another table's.
    """
    low, high = chain.bounds()
    base = low
    if (number := block_number(chain, block)) is not None:
        low, high = chain.bounds(number, number)
    if cursor is not None:
        low, high = (max(low, base + cursor + 1), high) if order == "asc" else (low, min(high, base + cursor - 1))
    if low > high:
        return [], None
    ordering, table = "pk" if order == "asc" else "-pk", rows.model._default_manager
    inside = (
        (table.all() if among is None else among).filter(pk__range=(low, high), **exact).order_by(ordering).values("pk")
    )
    # One short walk for each column's index, where OR would collect every match before sorting.
    walks = [inside.filter(**{column: address}) for column in ADDRESS_COLUMNS[rows.model]] if address else [inside]
    first, *others = [table.filter(pk__in=walk[: limit + 1]).values("pk") for walk in walks]
    found_rows = list(rows.filter(pk__in=first.union(*others, all=True)).order_by(ordering)[: limit + 1])
    return found_rows[:limit], found_rows[limit - 1].id - base if len(found_rows) > limit else None
