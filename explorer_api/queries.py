"""Reads the index. Every list is paged by key, so a deep page costs what the first one does."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import TypeVar

from django.db.models import Q, QuerySet, Subquery
from django.db.models.functions import Coalesce

from explorer_api import filters
from explorer_api.coverage import horizon, progress
from explorer_api.filters import Filter, Walk
from indexer.models import (
    CORE,
    BalanceCorrection,
    Block,
    BlockRow,
    Chain,
    CreatedContract,
    InternalTransaction,
    Log,
    Reorg,
    TokenTransfer,
    Transaction,
    Withdrawal,
)
from xchain.core import keys, reading, spans
from xchain.core.fields import Uint256Field

Row = TypeVar("Row", bound=BlockRow)

_PROBES = 64  # blocks looked at in each step of a search by time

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


def internal_transactions() -> QuerySet[InternalTransaction]:
    return with_transaction(InternalTransaction.objects.all())


def created_contracts() -> QuerySet[CreatedContract]:
    return with_transaction(CreatedContract.objects.all())


def with_transaction(rows: QuerySet[Row], *more: str) -> QuerySet[Row]:
    """With its transaction's hash, `more` of its columns, and its block's hash and time."""
    columns = ("hash", *more, "block__hash", "block__timestamp")
    return _joined(rows, "transaction__block", *(f"transaction__{name}" for name in columns))


def _joined(rows: QuerySet[Row], path: str, *columns: str) -> QuerySet[Row]:
    return rows.select_related(path).only(*(field.name for field in rows.model._meta.concrete_fields), *columns)


def price(path: str = "") -> Coalesce:
    """What a transaction paid for a unit of gas. Old receipts do not say."""
    return Coalesce(f"{path}effective_gas_price", f"{path}gas_price", 0, output_field=Uint256Field())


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


def transaction(chain: Chain, hash: bytes) -> Transaction | None:
    return by_hash(transactions(), chain, hash)


def inside(rows: QuerySet[Row], chain: Chain, transaction: Transaction) -> list[Row]:
    """All that belong to the transaction."""
    bounds = chain.bounds(transaction.block_number, transaction.block_number)
    found = list(rows.filter(pk__range=bounds, transaction_id=transaction.pk).order_by("pk"))
    for row in found:
        row.transaction = transaction  # type: ignore[attr-defined]
    return found


def creation(chain: Chain, address: bytes) -> Transaction | CreatedContract | None:
    """The latest, since a contract can be destroyed and made again."""
    made = CreatedContract.objects.filter(address=address, pk__range=chain.bounds())
    inner = with_transaction(made, "sender")
    sent = transactions().filter(contract_address=address, pk__range=chain.bounds()).exclude(success=False)
    return inner.order_by("pk").last() or sent.order_by("pk").last()


def block_at(chain: Chain, timestamp: int, closest: str) -> int | None:
    """The last block up to that second, or the first from it on. None if it may be one that is not indexed."""
    if not (held := progress(chain)[CORE]):
        return None
    limit = timestamp + (closest == "before")
    below, above = -1, keys.MAX_BLOCK + 1  # stored blocks before the limit, and not before it
    while left := spans.intersect(held, [range(below + 1, above)]):
        step = sum(map(len, left)) // _PROBES + 1
        asked = [chain.key(number) for span in left[:: len(left) // _PROBES + 1] for number in span[::step]]
        if not (found := Block.objects.filter(pk__in=asked).values_list("number", "timestamp")):
            return None
        below = max([below, *(number for number, at in found if at < limit)])
        above = min([above, *(number for number, at in found if at >= limit)])
    if closest == "before":
        return (
            below if below >= 0 and (above == below + 1 or above > keys.MAX_BLOCK >= below >= horizon(chain)) else None
        )
    return above if above == below + 1 else None


def reorgs(chain: Chain, limit: int, order: str, cursor: int | None = None) -> tuple[list[Reorg], int | None]:
    after = {} if cursor is None else {"pk__gt" if order == "asc" else "pk__lt": cursor}
    found = list(chain.reorgs.filter(**after).order_by("pk" if order == "asc" else "-pk")[: limit + 1])
    return found[:limit], found[limit - 1].pk if len(found) > limit else None


def window(
    chain: Chain, block: int | bytes | None = None, from_block: int = 0, to_block: int = keys.MAX_BLOCK
) -> range:
    """The blocks that a list's parameters ask for."""
    if (number := block_number(chain, block)) is not None:
        return range(max(number, from_block), min(number, to_block) + 1)
    return range(from_block, to_block + 1)


def page(
    rows: QuerySet[Row],
    chain: Chain,
    *conditions: Filter,
    limit: int,
    order: str,
    cursor: int | None = None,
    skip: int = 0,
    block: int | bytes | None = None,
    from_block: int = 0,
    to_block: int = keys.MAX_BLOCK,
    address: bytes | None = None,
    **columns: bytes,
) -> tuple[list[Row], int | None]:
    """The rows after `cursor`, and the cursor of the next page. Cursors leave out the chain's local ordinal.

    `columns` are indexed ones, with the values wanted. `rows` gives the joins, and must have no filter of its own.
    """
    model, base = rows.model, chain.key(0)
    if not (span := window(chain, block, from_block, to_block)):
        return [], None
    low, high = chain.bounds(span.start, span[-1])
    if cursor is not None:
        low, high = (max(low, base + cursor + 1), high) if order == "asc" else (low, min(high, base + cursor - 1))
    if low > high:
        return [], None
    named = [filters.column(model, value, name) for name, value in columns.items()]
    named += [filters.column(model, address, *ADDRESS_COLUMNS[model])] if address else []
    wanted = filters.all_of([*named, *conditions])
    found_keys = filters.first_keys(model, chain, wanted, (low, high), order == "desc", limit + 1, skip)
    found = reading.instances(rows.filter(pk__in=found_keys).order_by("pk" if order == "asc" else "-pk")[: limit + 1])
    return found[:limit], found[limit - 1].id - base if len(found) > limit else None


def ends(chain: Chain, address: bytes) -> list[int]:
    """The keys of the address's first and last transactions and token transfers, in each of its roles."""
    walks = [Walk(model, name, address) for model in (Transaction, TokenTransfer) for name in ADDRESS_COLUMNS[model]]
    found = [Subquery(filters.entries(walk, chain.bounds(), last)[:1]) for walk in walks for last in (False, True)]
    return [key for key in Chain.objects.filter(pk=chain.pk).values_list(*found)[0] if key is not None]


def tips(chain: Chain, some: Sequence[Block]) -> Iterator[tuple[int, int, int]]:
    """For each of their transactions: the block, the gas used, and what a unit of it paid above the base fee."""
    base = {row.number: row.base_fee_per_gas or 0 for row in some if row.transaction_count}
    runs = [Q(pk__range=chain.bounds(span.start, span[-1])) for span in spans.of(base)]
    for at in range(0, len(runs), _PROBES):
        rows = Transaction.objects.filter(reduce(or_, runs[at : at + _PROBES]))
        for key, gas, paid in rows.values_list("pk", "gas_used", price()):
            yield (number := keys.block_of(key)), gas, max(paid - base[number], 0)  # system transactions pay nothing


def latest_busy_block(chain: Chain) -> list[Block]:
    """The last that has transactions, if there is one."""
    last = Transaction.objects.filter(pk__range=chain.bounds()).order_by("-pk").values("block_id")[:1]
    return list(blocks().filter(pk__in=last))
