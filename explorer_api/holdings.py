"""Reads tokens and balances."""

from typing import Any

from django.db.models import Q, QuerySet

from indexer.evm.transfers import ERC721, ERC1155
from indexer.models import BalanceChange, Chain, Holding, Token, account_key
from indexer.stages.balances import account_bounds

Page = tuple[list[Any], str | None]


def _keyed_page(rows: QuerySet[Any], chain: Chain, limit: int, cursor: bytes = b"") -> Page:
    """In the order of their keys, less the chain's ordinal."""
    found = list(
        rows.filter(pk__gt=chain.address_key(cursor), pk__lte=account_bounds(chain)[1]).order_by("pk")[: limit + 1]
    )
    return found[:limit], f"0x{found[limit - 1].pk[1:].hex()}" if len(found) > limit else None


def tokens(chain: Chain, **paging: Any) -> Page:
    return _keyed_page(Token.objects.exclude(standard=None), chain, **paging)


def of_holder(chain: Chain, holder: bytes, **paging: Any) -> Page:
    """With the unknown balances. NFTs are listed by id, so their counts are left out."""
    rows = Holding.objects.filter(Q(balance__gt=0) | Q(balance=None), holder=holder)
    return _keyed_page(rows.exclude(standard=ERC721, token_id=None), chain, **paging)


def _of_token(chain: Chain, token: Token) -> QuerySet[Holding]:
    rows = Holding.objects.filter(token=token.address, standard=token.standard or 0, pk__range=account_bounds(chain))
    return rows if token.standard == ERC1155 else rows.filter(token_id=None)


def top(
    chain: Chain, token: Token, limit: int, cursor: tuple[int, bytes] | None = None, token_id: int | None = None
) -> Page:
    rows = _of_token(chain, token).filter(balance__gt=0, **({} if token_id is None else {"token_id": token_id}))
    if cursor:
        balance, account = cursor
        rows = rows.filter(Q(balance__lt=balance) | Q(account__lt=chain.address_key(account)), balance__lte=balance)
    found = list(rows.order_by("-balance", "-account")[: limit + 1])
    after = f"{found[limit - 1].balance}-{found[limit - 1].account[1:].hex()}" if len(found) > limit else None
    return found[:limit], after


def unknown(chain: Chain, token: Token) -> int:
    return _of_token(chain, token).filter(balance=None).count()


def count(chain: Chain, token: Token) -> int:
    holding = _of_token(chain, token).filter(balance__gt=0)
    return holding.values("holder").distinct().count() if token.standard == ERC1155 else holding.count()


def change_at(chain: Chain, token: bytes, holder: bytes, token_id: int | None, block: int) -> BalanceChange | None:
    account = account_key(chain.ordinal, token, holder, token_id)
    return BalanceChange.objects.filter(account=account, pk__range=chain.bounds(0, block)).order_by("-pk").first()
