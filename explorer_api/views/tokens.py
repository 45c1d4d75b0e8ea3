"""Tokens, their holders, and balances now or at a past block."""

from typing import Any

from rest_framework.exceptions import NotFound, ValidationError

from explorer_api import holdings, presenters, queries
from explorer_api.coverage import coverage
from explorer_api.parameters import (
    AtBlock,
    BalanceParameters,
    HolderParameters,
    KeyedPage,
    TransferParameters,
)
from explorer_api.presenters import Json
from explorer_api.views.base import reader
from indexer.evm.transfers import ERC1155, NOBODY
from indexer.models import BalanceCorrection, Chain, Token
from indexer.stages.balances import Balances, is_whole
from indexer.stages.tokens import Tokens


@reader(KeyedPage)
def tokens(chain: Chain, **paging: Any) -> Json:
    rows, cursor = holdings.tokens(chain, **paging)
    return {"results": list(map(presenters.token, rows)), "next": cursor, "coverage": coverage(chain, Tokens.name)}


@reader()
def token(chain: Chain, address: bytes) -> Json:
    found, covered = _find(chain, address), _coverage(chain)
    unknown = holdings.unknown(chain, found)
    count = holdings.count(chain, found) if covered["from_genesis"] and not unknown else None
    return presenters.token(found) | {"holder_count": count, "unknown_balances": unknown, "coverage": covered}


@reader(HolderParameters)
def holders(chain: Chain, address: bytes, **paging: Any) -> Json:
    found = _find(chain, address)
    rows, cursor = holdings.top(chain, found, **paging)
    results, unknown = list(map(presenters.holding, rows)), holdings.unknown(chain, found)
    return {"results": results, "next": cursor, "unknown_balances": unknown, "coverage": _coverage(chain)}


@reader(KeyedPage)
def held_by(chain: Chain, address: bytes, **paging: Any) -> Json:
    rows, cursor = holdings.of_holder(chain, address, **paging)
    return {"results": list(map(presenters.holding, rows)), "next": cursor, "coverage": _coverage(chain)}


@reader(BalanceParameters)
def balance(chain: Chain, address: bytes, holder: bytes, token_id: int | None = None, block: Any = None) -> Json:
    found = _find(chain, address)
    if (found.standard == ERC1155) != (token_id is not None):
        raise ValidationError({"token_id": ["ERC-1155 balances need one, and others take none."]})
    number, covered = _moment(chain, block)
    change = holdings.change_at(chain, address, holder, token_id, number)
    amount = change.balance if change else 0 if covered["from_genesis"] and holder != NOBODY else None
    return presenters.balance(address, holder, token_id, amount) | {"block_number": number, "coverage": covered}


@reader(AtBlock)
def owner(chain: Chain, address: bytes, token_id: int, block: Any = None) -> Json:
    if _find(chain, address).standard == ERC1155:
        raise ValidationError({"address": ["An ERC-1155 id has holders, not one owner."]})
    number, covered = _moment(chain, block)
    change = holdings.change_at(chain, address, b"", token_id, number)
    known = bool(change) or covered["from_genesis"]
    return presenters.ownership(address, token_id, change) | {
        "known": known,
        "block_number": number,
        "coverage": covered,
    }


@reader(TransferParameters)
def corrections(chain: Chain, **filters: Any) -> Json:
    rows, cursor = queries.page(BalanceCorrection.objects.all(), chain, **filters)
    return {"results": list(map(presenters.correction, rows)), "next": cursor}


def _find(chain: Chain, address: bytes) -> Token:
    if found := Token.objects.filter(pk=chain.address_key(address)).exclude(standard=None).first():
        return found
    done = coverage(chain, Tokens.name)
    where = "so far" if done["status"] == "complete" else "in the blocks that the tokens stage has done"
    raise NotFound(f"No token has been seen at that address {where}.")


def _coverage(chain: Chain) -> Json:
    return coverage(chain, Balances.name) | {"from_genesis": is_whole(chain.indexed(Balances.name))}


def _moment(chain: Chain, block: int | bytes | None) -> tuple[int, Json]:
    """The block to answer for: the one asked, or the latest that has balances."""
    covered = _coverage(chain)
    number = covered["last"] if block is None else queries.block_number(chain, block)
    if number is None or covered["last"] is None or not covered["first"] <= number <= covered["last"]:
        known = "no block yet" if covered["last"] is None else f"blocks {covered['first']} to {covered['last']}"
        raise NotFound(f"Balances are known for {known}.")
    return number, covered
