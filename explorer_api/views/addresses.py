"""What an address is, has and did."""

from typing import Any

from explorer_api import history, holdings, node, presenters, queries, shapes
from explorer_api.coverage import EVERYTHING, coverage, of_balances
from explorer_api.parameters import AtBlock, HistoryParameters, KeyedPage
from explorer_api.presenters import Json
from explorer_api.views.base import route
from explorer_api.views.blocks import absent
from indexer.models import CORE, Chain
from indexer.stages.traces import Traces


@route("addresses/<address>", shapes.SUMMARY)
def address(chain: Chain, address: bytes) -> Json:
    """An address's summary.

    The ether balance and the nonce come from the node. `first_block` and `last_block` are those of its transactions
    and token transfers.
    """
    token, creation = holdings.token(chain, address), queries.creation(chain, address)
    first, last = history.extent(chain, address)
    name = chain.abis.filter(address=address).order_by("version").values_list("name", flat=True).last()
    try:
        balance, nonce, has_code = node.account(chain, address)
        state = {"ether": _ether(balance), "nonce": str(nonce), "is_contract": has_code}
    except node.Unavailable as error:
        state = {"ether": _ether(error), "nonce": None, "is_contract": True if token or creation else None}
    return {
        "address": presenters.hexed(address),
        **state,
        "name": name or (token and token.name),
        "token": token and presenters.token(token),
        "creation": creation and presenters.creation(creation),
        "first_block": first,
        "last_block": last,
        "coverage": coverage(chain, CORE, EVERYTHING),
    }


@route("addresses/<address>/balance", shapes.ETHER, AtBlock)
def ether_balance(chain: Chain, address: bytes, block: int | bytes | None = None) -> Json:
    """An address's ether, in wei, from the node. Old blocks need a node that keeps their state."""
    if isinstance(block, bytes) and not queries.block(chain, block):
        raise absent(chain, "block")
    number = queries.block_number(chain, block)
    try:
        return _ether(node.balances(chain, [address], number)[0], number)
    except node.Unavailable as error:
        return _ether(error, number)


@route("addresses/<address>/history", shapes.page(shapes.HISTORY_ENTRY, traces=shapes.COVERAGE), HistoryParameters)
def address_history(chain: Chain, address: bytes, **given: Any) -> Json:
    """An address's transactions, token transfers and internal transactions, in one list.

    `traces` is the coverage of the internal transactions.
    """
    entries, cursor = history.page(chain, address, **given)
    span = queries.window(chain, **{name: given[name] for name in given.keys() & {"from_block", "to_block"}})
    covered = {"coverage": coverage(chain, CORE, span), "traces": coverage(chain, Traces.name, span)}
    return {"results": entries, "next": cursor} | covered


@route("addresses/<address>/tokens", shapes.page(shapes.HELD), KeyedPage)
def held_by(chain: Chain, address: bytes, **paging: Any) -> Json:
    """The tokens that an address holds, with NFTs by id."""
    rows, cursor = holdings.of_holder(chain, address, **paging)
    tokens = holdings.described(chain, (row.token for row in rows))
    results = [
        presenters.holding(row)
        | {name: getattr(tokens.get(row.token), name, None) for name in ("name", "symbol", "decimals")}
        for row in rows
    ]
    return {"results": results, "next": cursor, "coverage": of_balances(chain)}


def _ether(found: int | node.Unavailable, block: int | None = None) -> Json:
    if isinstance(found, int):
        return {"status": "available", "reason": None, "balance": str(found), "block_number": block}
    return {"status": "unavailable", "reason": str(found), "balance": None, "block_number": block}
