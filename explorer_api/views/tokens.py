"""Tokens, their holders, and balances now or at a past block."""

from typing import Any

from rest_framework.exceptions import NotFound, ValidationError

from explorer_api import holdings, presenters, queries, shapes
from explorer_api.coverage import EVERYTHING, coverage, of_balances
from explorer_api.parameters import (
    AtBlock,
    BalanceParameters,
    CorrectionParameters,
    HolderParameters,
    KeyedPage,
    NftParameters,
)
from explorer_api.presenters import Json
from explorer_api.views.base import route
from explorer_api.views.blocks import each, listing
from indexer.evm.transfers import ERC1155, NOBODY
from indexer.models import BalanceCorrection, Chain, Token
from indexer.stages.balances import Balances
from indexer.stages.tokens import Tokens


@route("tokens", shapes.page(shapes.TOKEN), KeyedPage)
def tokens(chain: Chain, **paging: Any) -> Json:
    """Tokens, by address."""
    rows, cursor = holdings.tokens(chain, **paging)
    covered = coverage(chain, Tokens.name, EVERYTHING)
    return {"results": list(map(presenters.token, rows)), "next": cursor, "coverage": covered}


@route("tokens/<address>", shapes.COUNTED_TOKEN)
def token(chain: Chain, address: bytes) -> Json:
    """One token. It has a count of holders where every balance is known."""
    found, covered = find_token(chain, address), of_balances(chain)
    holding, unknown = holdings.counts(chain, found)
    count = holding if covered["from_genesis"] and not unknown else None
    return presenters.token(found) | {"holder_count": count, "unknown_balances": unknown, "coverage": covered}


@route("tokens/<address>/holders", shapes.page(shapes.HOLDING, unknown_balances=shapes.INTEGER), HolderParameters)
def holders(chain: Chain, address: bytes, **paging: Any) -> Json:
    """A token's known balances, largest first: counts for ERC-721, and a row for each id for ERC-1155."""
    found = find_token(chain, address)
    rows, cursor = holdings.top(chain, found, **paging)
    results, (_, unknown) = list(map(presenters.holding, rows)), holdings.counts(chain, found)
    return {"results": results, "next": cursor, "unknown_balances": unknown, "coverage": of_balances(chain)}


@route("tokens/<address>/nfts", shapes.page(shapes.NFT), NftParameters)
def nfts(chain: Chain, address: bytes, **paging: Any) -> Json:
    """A token's ids and who has them, lowest id first. An ERC-1155 id has a row for each holder."""
    rows, cursor = holdings.nfts(chain, find_token(chain, address), **paging)
    return {"results": list(map(presenters.nft, rows)), "next": cursor, "coverage": of_balances(chain)}


@route("tokens/<address>/balances/<holder>", shapes.BALANCE, BalanceParameters)
def balance(chain: Chain, address: bytes, holder: bytes, token_id: int | None = None, block: Any = None) -> Json:
    """One balance, now or at a past block. Null if transfers cannot tell."""
    found = find_token(chain, address)
    if (found.standard == ERC1155) != (token_id is not None):
        raise ValidationError({"token_id": ["ERC-1155 balances need one, and others take none."]})
    number, covered = _moment(chain, block)
    change = holdings.change_at(chain, address, holder, token_id, number)
    amount = change.balance if change else 0 if covered["from_genesis"] and holder != NOBODY else None
    return presenters.balance(address, holder, token_id, amount) | {"block_number": number, "coverage": covered}


@route("tokens/<address>/owners/<token_id>", shapes.OWNERSHIP, AtBlock)
def owner(chain: Chain, address: bytes, token_id: int, block: Any = None) -> Json:
    """An ERC-721 id's owner, now or at a past block."""
    if find_token(chain, address).standard == ERC1155:
        raise ValidationError({"address": ["An ERC-1155 id has holders, not one owner."]})
    number, covered = _moment(chain, block)
    change = holdings.change_at(chain, address, b"", token_id, number)
    known = bool(change) or covered["from_genesis"]
    return presenters.ownership(address, token_id, change) | {
        "known": known,
        "block_number": number,
        "coverage": covered,
    }


@route("balance-corrections", shapes.page(shapes.CORRECTION), CorrectionParameters)
def corrections(chain: Chain, **given: Any) -> Json:
    """What reconciliation with `balanceOf` changed. `address` is the holder."""
    return listing(chain, BalanceCorrection.objects.all(), each(presenters.correction), stage=Balances.name, **given)


def find_token(chain: Chain, address: bytes) -> Token:
    if found := holdings.token(chain, address):
        return found
    done = coverage(chain, Tokens.name, EVERYTHING)
    where = "so far" if done["status"] == "complete" else "in the blocks that the tokens stage has done"
    raise NotFound(f"No token has been seen at that address {where}.")


def _moment(chain: Chain, block: int | bytes | None) -> tuple[int, Json]:
    """The block to answer for: the one asked, or the latest that has balances."""
    covered = of_balances(chain)
    number = covered["last"] if block is None else queries.block_number(chain, block)
    if number is None or covered["last"] is None or not covered["first"] <= number <= covered["last"]:
        known = "no block yet" if covered["last"] is None else f"blocks {covered['first']} to {covered['last']}"
        raise NotFound(f"Balances are known for {known}.")
    return number, covered
