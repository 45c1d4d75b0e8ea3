"""The lists of the account and logs modules."""

from typing import Any

from django.db.models import F, Q, QuerySet

from explorer_api import filters, holdings, queries
from explorer_api.coverage import EVERYTHING, coverage, tip
from explorer_api.decoder import Decoder
from explorer_api.etherscan.base import NO_RECORDS, Failure, Query, action, listed, texts
from explorer_api.filters import Filter
from explorer_api.presenters import Json, hexed
from indexer.evm import traces
from indexer.evm.transfers import ERC20, ERC721, ERC1155
from indexer.models import BlockRow, InternalTransaction, Log, Token, TokenTransfer, Transaction
from indexer.stages.traces import Traces
from xchain.core import keys

_STANDARDS = {"tokentx": ERC20, "tokennfttx": ERC721, "token1155tx": ERC1155}
_INTERNAL_TYPES = {traces.SELFDESTRUCT: "self-destruct"}
_PAYMENT = ("nonce", "gas", "gas_used", "cumulative_gas_used")


def _parties(query: Query, model: type[BlockRow]) -> list[Filter]:
    named = {"from": "sender", "to": "recipient"}
    ends = [filters.column(model, query.address(name), column) for name, column in named.items() if query.text(name)]
    if len(ends) > 1 and query.choice("fromto_opr", "and", "or") == "or":
        ends = [filters.any_of(ends)]
    own = [filters.column(model, query.address(), *queries.ADDRESS_COLUMNS[model])] if query.text("address") else []
    return own + ends


def _plain(model: type[BlockRow], own: str, *of_transaction: str) -> QuerySet[Any]:
    """Named tuples. A page has up to 10,000 rows, and making two or three models of each takes most of its time."""
    path = "" if model is Transaction else "transaction__"
    joined = {f"tx_{name}": F(path + name) for name in ("id", "hash", *of_transaction)}
    joined |= {f"block_{name}": F(f"{path}block__{name}") for name in ("hash", "timestamp")}
    rows = model._default_manager.annotate(**joined, price=queries.price(path))
    return rows.values_list("id", *own.split(), *joined, "price", named=True)


def _of_transaction(row: Any, latest: int) -> Json:
    number = keys.block_of(row.id)
    return {
        "blockNumber": str(number),
        "timeStamp": str(row.block_timestamp),
        "hash": hexed(row.tx_hash),
        "nonce": str(row.tx_nonce or 0),
        "blockHash": hexed(row.block_hash),
        "transactionIndex": str(keys.position_of(row.tx_id)),
        "from": hexed(row.sender),
        "to": hexed(row.recipient) or "",
        "gas": str(row.tx_gas or 0),
        "gasPrice": str(row.price),
        "gasUsed": str(row.tx_gas_used),
        "cumulativeGasUsed": str(row.tx_cumulative_gas_used),
        "confirmations": str(latest - number + 1),
    }


def _latest(query: Query) -> int:
    return max(tip(query.chain) or 0, query.chain.head or 0)


@action("account")
def txlist(query: Query) -> list[Json]:
    if not (parties := _parties(query, Transaction)):
        query.address()
    own = "sender recipient value success input contract_address"
    rows, latest = query.rows(_plain(Transaction, own, *_PAYMENT), *parties), _latest(query)
    decoder = Decoder(query.chain, [row.recipient for row in rows], [(row.input or b"")[:4] for row in rows])
    return listed([
        _of_transaction(row, latest) | texts(
            value=row.value or 0,
            isError=row.success is False,
            txreceipt_status=row.success,
            input=row.input or b"",
            contractAddress=row.contract_address,
            methodId=(row.input or b"")[:4],
            functionName=decoder.function(row.recipient, row.input),
        )
        for row in rows
    ])  # fmt: skip


@action("account")
def txlistinternal(query: Query) -> list[Json]:
    conditions, span = _parties(query, InternalTransaction), None
    if query.text("txhash"):
        if not (within := queries.transaction(query.chain, query.word("txhash"))):
            query.coverage = coverage(query.chain, Traces.name, EVERYTHING)
            return listed([])
        span = range(within.block_number, within.block_number + 1)
        conditions.append(Filter(Q(transaction_id=within.pk)))
    elif not (conditions or query.text("startblock") or query.text("endblock")):
        query.address()
    own = "kind sender recipient value gas gas_used trace_address success error"
    rows = query.rows(_plain(InternalTransaction, own), *conditions, stage=Traces.name, span=span)
    return listed(list(map(_internal, rows)))


def _internal(row: Any) -> Json:
    creates = row.kind in (traces.CREATE, traces.CREATE2)
    return texts(
        blockNumber=keys.block_of(row.id),
        timeStamp=row.block_timestamp,
        hash=row.tx_hash,
        **{"from": row.sender},
        to=None if creates else row.recipient,
        value=row.value or 0,
        contractAddress=row.recipient if creates else None,
        input=None,
        type=_INTERNAL_TYPES.get(row.kind) or traces.KINDS[row.kind],
        gas=row.gas or 0,
        gasUsed=row.gas_used or 0,
        traceId=row.trace_address.replace(",", "_"),
        isError=not row.success,
        errCode=row.error,
    )


@action("account", *_STANDARDS)
def token_transfers(query: Query) -> list[Json]:
    conditions = _parties(query, TokenTransfer)
    if query.text("contractaddress"):
        conditions.append(filters.column(TokenTransfer, query.address("contractaddress"), "token"))
    elif not conditions:
        query.address()
    standard = filters.standard(_STANDARDS[query.text("action").lower()])
    own = "standard token sender recipient value token_id"
    rows = query.rows(_plain(TokenTransfer, own, *_PAYMENT), *conditions, standard)
    tokens, latest = holdings.described(query.chain, (row.token for row in rows)), _latest(query)
    return listed([_of_transaction(row, latest) | _transfer(row, tokens.get(row.token)) for row in rows])


def _transfer(row: Any, token: Token | None) -> Json:
    amounts: Json = {
        ERC20: {"value": row.value, "tokenDecimal": token and token.decimals},
        ERC721: {"tokenID": row.token_id, "tokenDecimal": 0},
        ERC1155: {"tokenID": row.token_id, "tokenValue": row.value},
    }[row.standard]
    return texts(
        contractAddress=row.token,
        tokenName=token and token.name,
        tokenSymbol=token and token.symbol,
        **amounts,
        input="deprecated",
    )


@action("logs")
def getlogs(query: Query) -> list[Json]:
    conditions = _topics(query)
    if query.text("address"):
        conditions.append(filters.column(Log, query.address(), "address"))
    rows = _plain(Log, "address data log_index topic0 topic1 topic2 topic3", "gas_used")
    return listed(list(map(_log, query.rows(rows, *conditions, ends=("fromBlock", "toBlock")))), NO_RECORDS)


def _topics(query: Query) -> list[Filter]:
    """Topics that are joined by `or` form a group, and a log must match one of each group."""
    groups = {n: {n} for n in range(4) if query.text(f"topic{n}")}
    joins = {(a, b): query.choice(f"topic{a}_{b}_opr", "", "and", "or") for a in groups for b in groups if a < b}
    for a, b in (pair for pair, word in joins.items() if word == "or"):
        groups |= dict.fromkeys(joined := groups[a] | groups[b], joined)
    if clash := next(((a, b) for (a, b), word in joins.items() if word == "and" and b in groups[a]), None):
        raise Failure(f"Error! topic{clash[0]}_{clash[1]}_opr is and, but those topics are joined by or")
    return [
        filters.any_of([filters.topic(n, query.word(f"topic{n}")) for n in sorted(group)])
        for first, group in groups.items()
        if first == min(group)
    ]


def _log(row: Any) -> Json:
    position = keys.position_of(row.tx_id)
    return {
        "address": hexed(row.address),
        "topics": [hexed(topic) for topic in (row.topic0, row.topic1, row.topic2, row.topic3) if topic],
        "data": hexed(row.data),
        "blockNumber": hex(keys.block_of(row.id)),
        "blockHash": hexed(row.block_hash),
        "timeStamp": hex(row.block_timestamp),
        "gasPrice": hex(row.price),
        "gasUsed": hex(row.tx_gas_used),
        "logIndex": hex(row.log_index) if row.log_index else "0x",
        "transactionHash": hexed(row.tx_hash),
        "transactionIndex": hex(position) if position else "0x",
    }
