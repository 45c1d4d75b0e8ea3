"""Reads tokens and balances."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from explorer_api.filters import opaque
from indexer.evm.transfers import ERC721, ERC1155
from indexer.models import BalanceChange, Chain, Holding, Tally, Token, account_key
from indexer.stages import tallies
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


def of_holder(chain: Chain, holder: bytes, standard: int | None = None, **paging: Any) -> Page:
    """With the unknown balances. NFTs are listed by id, so their counts are left out."""
    rows = Holding.objects.filter(
        Q(balance__gt=0) | Q(balance=None), holder=holder, **({"standard": standard} if standard else {})
    )
    return _keyed_page(rows.exclude(standard=ERC721, token_id=None), chain, **paging)


def _on(chain: Chain) -> Q:
    """Not as a range of keys, which a planner might walk."""
    return opaque(Q(pk__range=account_bounds(chain)))


def _of_token(chain: Chain, token: Token) -> QuerySet[Holding]:
    rows = Holding.objects.filter(_on(chain), token=token.address, standard=token.standard or 0)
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


def token(chain: Chain, address: bytes) -> Token | None:
    return Token.objects.filter(pk=chain.address_key(address)).exclude(standard=None).first()


def described(chain: Chain, addresses: Iterable[bytes]) -> dict[bytes, Token]:
    """Those that the tokens stage has seen."""
    return {row.address: row for row in Token.objects.filter(pk__in=set(map(chain.address_key, addresses)))}


def abis(chain: Chain, limit: int, cursor: bytes = b"") -> Page:
    """Each contract's latest, by address."""
    later = chain.abis.filter(address=OuterRef("address"), version__gt=OuterRef("version"))
    found = list(chain.abis.filter(~Exists(later), address__gt=cursor).defer("abi").order_by("address")[: limit + 1])
    return found[:limit], f"0x{found[limit - 1].address.hex()}" if len(found) > limit else None


def nfts(chain: Chain, token: Token, limit: int, cursor: tuple[int, int, bytes] | None = None) -> Page:
    """Who has each id, lowest id first."""
    rows = Holding.objects.filter(_on(chain), token=token.address, token_id__isnull=False)
    rows = rows.exclude(balance=0).exclude(balance=None)
    if cursor:
        token_id, balance, account = cursor
        further = Q(balance__gt=balance) | Q(balance=balance, account__gt=chain.address_key(account))
        rows = rows.filter(Q(token_id__gt=token_id) | further, token_id__gte=token_id)
    found = list(rows.order_by("token_id", "balance", "account")[: limit + 1])
    last = found[limit - 1] if len(found) > limit else None
    return found[:limit], f"{last.token_id}-{last.balance}-{last.account[1:].hex()}" if last else None


def counts(chain: Chain, token: Token) -> tuple[int, int]:
    """Its holders, and its unknown balances."""
    names = [
        tallies.key(chain.ordinal, token.address, token.standard or 0, s) for s in (tallies.HOLDERS, tallies.UNKNOWN)
    ]
    found = dict(Tally.objects.filter(pk__in=names).values_list())
    return found.get(names[0], 0), found.get(names[1], 0)


def change_at(chain: Chain, token: bytes, holder: bytes, token_id: int | None, block: int) -> BalanceChange | None:
    account = account_key(chain.ordinal, token, holder, token_id)
    return BalanceChange.objects.filter(account=account, pk__range=chain.bounds(0, block)).order_by("-pk").first()
