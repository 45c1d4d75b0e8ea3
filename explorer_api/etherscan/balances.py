"""Ether and token balances, and the token and stats modules."""

from contextlib import suppress

from rest_framework.exceptions import NotFound

from explorer_api import holdings, node, presenters
from explorer_api.coverage import EVERYTHING, coverage, horizon
from explorer_api.etherscan.base import NO_DATA, Failure, Query, action, listed, texts
from explorer_api.presenters import Json
from explorer_api.views import tokens
from indexer.evm.hashes import selector
from indexer.evm.transfers import ERC20, ERC1155
from indexer.models import Token
from indexer.stages.balances import Balances
from indexer.stages.tokens import Tokens

_MOST_ADDRESSES = 20


def _moment(query: Query) -> int | None:
    """None for the latest block."""
    if query.text("action").lower().endswith("history"):
        return query.block("blockno")
    return None if query.text("tag", "latest").lower() in ("latest", "pending") else query.block("tag")


@action("account", "balance", "balancehistory")
def balance(query: Query) -> str:
    return str(node.balances(query.chain, [query.address()], _moment(query))[0])


@action("account")
def balancemulti(query: Query) -> list[Json]:
    addresses = query.addresses("address", _MOST_ADDRESSES)
    found = node.balances(query.chain, addresses, _moment(query))
    return [texts(account=address, balance=wei) for address, wei in zip(addresses, found, strict=True)]


@action("account", "tokenbalance", "tokenbalancehistory")
def tokenbalance(query: Query) -> str:
    """From the index where it is sure, and otherwise from the contract."""
    chain, token, holder, block = query.chain, query.address("contractaddress"), query.address(), _moment(query)
    summed = None
    with suppress(NotFound):
        summed = tokens.balance(chain, token, holder, block=block)
    known = summed and summed["balance"]
    if known is None or (summed and block is None and summed["block_number"] < horizon(chain)):
        try:
            return str(node.view(chain, token, selector("balanceOf(address)") + holder.rjust(32, b"\0"), block))
        except node.Unavailable as error:
            if known is None:
                raise Failure(f"Error! The index does not know that balance. {error}") from None
    query.coverage = coverage(chain, Balances.name, EVERYTHING if block is None else block)
    return str(known)


def _covered(query: Query) -> None:
    query.coverage = coverage(query.chain, Balances.name, EVERYTHING)


@action("account")
def addresstokenbalance(query: Query) -> list[Json]:
    _covered(query)
    skip, limit = query.paging()
    rows, after = holdings.of_holder(query.chain, query.address(), standard=ERC20, limit=skip + limit)
    known, query.has_more = holdings.described(query.chain, (row.token for row in rows[skip:])), bool(after)
    held = [(known[row.token], row.balance) for row in rows[skip:] if row.token in known]
    return listed(
        [
            texts(
                TokenAddress=t.address, TokenName=t.name, TokenSymbol=t.symbol, TokenQuantity=n, TokenDivisor=t.decimals
            )
            for t, n in held
        ],
        NO_DATA,
    )


def _token(query: Query) -> Token:
    query.coverage = coverage(query.chain, Tokens.name, EVERYTHING)
    return tokens.find_token(query.chain, query.address("contractaddress"))


@action("token")
def tokeninfo(query: Query) -> list[Json]:
    token = _token(query)
    return [
        texts(
            contractAddress=token.address,
            tokenName=token.name,
            symbol=token.symbol,
            divisor=token.decimals,
            tokenType=presenters.token(token)["standard"].upper(),
            totalSupply=token.total_supply,
        )
    ]


@action("token")
def tokenholderlist(query: Query) -> list[Json]:
    token, (skip, limit) = _token(query), query.paging()
    _covered(query)
    rows, after = holdings.top(query.chain, token, skip + limit)
    query.has_more = bool(after)
    if holdings.counts(query.chain, token)[1] and query.coverage:
        query.coverage["status"] = "partial"
    return listed(
        [
            texts(TokenHolderAddress=row.holder, TokenHolderQuantity=row.balance)
            | (texts(tokenID=row.token_id) if token.standard == ERC1155 else {})
            for row in rows[skip:]
        ],
        NO_DATA,
    )


@action("token")
def tokenholdercount(query: Query) -> str:
    count = tokens.token(query.chain, _token(query).address)["holder_count"]
    _covered(query)
    if count is None:
        raise Failure("Error! The index does not know every balance of this token")
    return str(count)


@action("stats")
def tokensupply(query: Query) -> str:
    """The node's word is the latest. The index has the supply as it was last read."""
    try:
        return str(node.view(query.chain, query.address("contractaddress"), selector("totalSupply()")))
    except node.Unavailable as error:
        if (supply := _token(query).total_supply) is None:
            raise Failure(f"Error! The index does not know that supply. {error}") from None
        return str(supply)
