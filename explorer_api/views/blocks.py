"""Blocks, transactions, logs, token transfers and withdrawals."""

from typing import Any

from rest_framework.exceptions import NotFound

from explorer_api import arguments, presenters, queries
from explorer_api.coverage import coverage
from explorer_api.decoder import Decoder
from explorer_api.parameters import ListParameters, LogParameters, TransactionParameters, TransferParameters
from explorer_api.presenters import Json
from explorer_api.views.base import reader
from indexer.models import Chain, Transaction
from indexer.stages.decoding import Decoding


@reader()
def block(chain: Chain, block: int | bytes) -> Json:
    if found := queries.block(chain, block):
        return presenters.block(found)
    raise NotFound("That block is not in the index.")


def find_transaction(chain: Chain, hash: bytes) -> Transaction:
    if found := queries.by_hash(queries.transactions(), chain, hash):
        return found
    raise NotFound("That transaction is not in the index.")


@reader()
def transaction(chain: Chain, hash: bytes) -> Json:
    return _transactions(chain, [find_transaction(chain, hash)])[0]


@reader(ListParameters)
def blocks(chain: Chain, **filters: Any) -> Json:
    rows, cursor = queries.page(queries.blocks(), chain, **filters)
    return {"results": list(map(presenters.block, rows)), "next": cursor}


@reader(TransactionParameters)
def transactions(chain: Chain, function: str | None = None, args: dict[str, str] | None = None, **filters: Any) -> Json:
    among = arguments.calls(chain, filters.pop("address", None), function, args or {}) if function or args else None
    rows, cursor = queries.page(queries.transactions(), chain, among=among, **filters)
    return {"results": _transactions(chain, rows), "next": cursor} | _decoding_coverage(chain, among, filters)


@reader(LogParameters)
def logs(chain: Chain, event: str | None = None, args: dict[str, str] | None = None, **filters: Any) -> Json:
    among = None
    if event or args:
        among = arguments.events(chain, filters.pop("address", None), event, args or {}, in_block="block" in filters)
    rows, cursor = queries.page(queries.logs(), chain, among=among, **filters)
    decoder = Decoder(chain, [row.address for row in rows], [row.topic0 for row in rows])
    results = [presenters.log(row) | {"decoded": decoder.event(row)} for row in rows]
    return {"results": results, "next": cursor} | _decoding_coverage(chain, among, filters)


@reader(TransferParameters)
def transfers(chain: Chain, **filters: Any) -> Json:
    rows, cursor = queries.page(queries.transfers(), chain, **filters)
    return {"results": list(map(presenters.transfer, rows)), "next": cursor}


@reader(ListParameters)
def withdrawals(chain: Chain, **filters: Any) -> Json:
    rows, cursor = queries.page(queries.withdrawals(), chain, **filters)
    return {"results": list(map(presenters.withdrawal, rows)), "next": cursor}


def _transactions(chain: Chain, rows: list[Transaction]) -> list[Json]:
    decoder = Decoder(chain, [row.recipient for row in rows], [(row.input or b"")[:4] for row in rows])
    return [presenters.transaction(row) | {"decoded": decoder.call(row.recipient, row.input)} for row in rows]


def _decoding_coverage(chain: Chain, among: Any, filters: dict[str, Any]) -> Json:
    if among is None or among.model not in Decoding.block_tables:
        return {}
    return {"coverage": coverage(chain, Decoding.name, queries.block_number(chain, filters.get("block")))}
