"""Blocks, transactions, logs, token transfers and withdrawals."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from django.db.models import Q, QuerySet
from rest_framework.exceptions import NotFound, ValidationError

from explorer_api import arguments, filters, presenters, queries, shapes
from explorer_api.coverage import EVERYTHING, coverage
from explorer_api.decoder import Decoder
from explorer_api.filters import Filter
from explorer_api.parameters import AtTime, ListParameters, LogParameters, TransactionParameters, TransferParameters
from explorer_api.presenters import Json
from explorer_api.queries import Row
from explorer_api.views.base import route
from indexer.models import CORE, Chain, Log, TokenTransfer, Transaction

_STANDARDS = {name: number for number, name in TokenTransfer.STANDARDS.items()}


def absent(chain: Chain, what: str) -> NotFound:
    whole = coverage(chain, CORE, EVERYTHING)["status"] == "complete"
    return NotFound(f"That {what} is not in the index{'' if whole else ', which lacks some of the chain'}.")


def find_transaction(chain: Chain, hash: bytes) -> Transaction:
    if found := queries.transaction(chain, hash):
        return found
    raise absent(chain, "transaction")


def listing(
    chain: Chain,
    rows: QuerySet[Row],
    present: Callable[[list[Row]], list[Json]],
    *conditions: Filter,
    stage: str = CORE,
    transaction: bytes | None = None,
    **given: Any,
) -> Json:
    """A page of a table whose rows belong to blocks, with its coverage of the blocks asked for."""
    span = queries.window(
        chain, **{name: given.pop(name) for name in given.keys() & {"block", "from_block", "to_block"}}
    )
    if transaction:
        within = find_transaction(chain, transaction)
        span = range(max(span.start, within.block_number), min(span.stop, within.block_number + 1))
        conditions = (*conditions, Filter(Q(transaction_id=within.pk)))
    found, cursor = queries.page(rows, chain, *conditions, from_block=span.start, to_block=span.stop - 1, **given)
    covered = coverage(chain, filters.all_of(conditions).stage or stage, span)
    return {"results": present(found), "next": cursor, "coverage": covered}


def each(present: Callable[[Row], Json]) -> Callable[[list[Row]], list[Json]]:
    return lambda rows: list(map(present, rows))


def decoded_transactions(chain: Chain, rows: list[Transaction]) -> list[Json]:
    decoder = Decoder(chain, [row.recipient for row in rows], [(row.input or b"")[:4] for row in rows])
    return [presenters.transaction(row) | {"decoded": decoder.call(row.recipient, row.input)} for row in rows]


def decoded_logs(chain: Chain, rows: list[Log]) -> list[Json]:
    decoder = Decoder(chain, [row.address for row in rows], [row.topic0 for row in rows])
    return [presenters.log(row) | {"decoded": decoder.event(row)} for row in rows]


@route("blocks", shapes.page(shapes.BLOCK), ListParameters)
def blocks(chain: Chain, **given: Any) -> Json:
    """Blocks. `address` is the miner."""
    return listing(chain, queries.blocks(), each(presenters.block), **given)


@route("blocks/<block>", shapes.BLOCK, block_of=itemgetter("number"))
def block(chain: Chain, block: int | bytes) -> Json:
    """One block."""
    if found := queries.block(chain, block):
        return presenters.block(found)
    raise absent(chain, "block")


@route("block-by-time", shapes.BLOCK, AtTime)
def block_by_time(chain: Chain, timestamp: int, closest: str) -> Json:
    """The last block up to a time, or the first from then on."""
    if (number := queries.block_at(chain, timestamp, closest)) is None:
        raise absent(chain, "block")
    return block(chain, number)


@route("transactions", shapes.page(shapes.TRANSACTION), TransactionParameters)
def transactions(chain: Chain, function: str | None = None, args: dict[str, str] | None = None, **given: Any) -> Json:
    """Transactions, with their receipts' fields. `address` is the sender, the recipient or the contract created."""
    called = [arguments.calls(chain, given.pop("address", None), function, args or {})] if function or args else []
    return listing(chain, queries.transactions(), lambda rows: decoded_transactions(chain, rows), *called, **given)


@route("transactions/<hash>", shapes.FULL_TRANSACTION, block_of=itemgetter("block_number"))
def transaction(chain: Chain, hash: bytes) -> Json:
    """One transaction, with its receipt's fields, its logs and its token transfers."""
    found = find_transaction(chain, hash)
    logs = queries.inside(Log.objects.all(), chain, found)
    transfers = queries.inside(TokenTransfer.objects.all(), chain, found) if logs else []
    return decoded_transactions(chain, [found])[0] | {
        "logs": decoded_logs(chain, logs),
        "token_transfers": list(map(presenters.transfer, transfers)),
    }


@route("logs", shapes.page(shapes.LOG), LogParameters)
def logs(chain: Chain, event: str | None = None, args: dict[str, str] | None = None, **given: Any) -> Json:
    """Logs. `address` is the emitter."""
    conditions = [filters.topic(n, given.pop(f"topic{n}")) for n in range(4) if f"topic{n}" in given]
    if event or args:
        conditions.append(named := arguments.events(chain, given.get("address"), event, args or {}))
        if named.stage:
            del given["address"]  # it has its own index for the contract
    return listing(chain, queries.logs(), lambda rows: decoded_logs(chain, rows), *conditions, **given)


@route("token-transfers", shapes.page(shapes.TRANSFER), TransferParameters)
def transfers(chain: Chain, standard: str | None = None, token_id: int | None = None, **given: Any) -> Json:
    """Transfers of ERC-20, ERC-721 and ERC-1155 tokens. `address` is the sender or the recipient."""
    conditions = [filters.standard(_STANDARDS[standard])] if standard else []
    if token_id is not None:
        if "token" not in given:
            raise ValidationError({"token_id": ["It needs a token."]})
        conditions.append(filters.nft(given.pop("token"), token_id))
    return listing(chain, queries.transfers(), each(presenters.transfer), *conditions, **given)


@route("withdrawals", shapes.page(shapes.WITHDRAWAL), ListParameters)
def withdrawals(chain: Chain, **given: Any) -> Json:
    """Withdrawals from the beacon chain, in gwei. `address` is the recipient."""
    return listing(chain, queries.withdrawals(), each(presenters.withdrawal), **given)
