"""The tokens stage: finds tokens, and asks each what it is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.db.models import Max, Min, Q

from indexer.abi.codec import clean_text
from indexer.evm.hashes import selector
from indexer.evm.transfers import DEPOSIT, ERC20, ERC721, NOBODY, WITHDRAWAL
from indexer.models import Block, Chain, Log, Token, TokenTransfer
from indexer.node.source import NodeSource
from indexer.node.state import State, number_in
from indexer.stages.base import Progress, Stage, forget_probes, recent_state
from xchain.core import bulk, keys

MAX_TEXT = 256  # characters of a name or symbol
_CHORE_TOKENS = 500

_SUPPLY = selector("totalSupply()")
_QUESTIONS = (selector("name()"), selector("symbol()"), selector("decimals()"), _SUPPLY)
_IS_ERC721 = selector("supportsInterface(bytes4)") + bytes.fromhex("80ac58cd").ljust(32, b"\0")
_COLUMNS = [field.attname for field in Token._meta.concrete_fields][1:]


class TokenRow(NamedTuple):
    """A Token without its key."""

    chain_id: int
    address: bytes
    first_block: int
    read_at: int | None = None
    standard: int | None = None
    wraps_ether: bool = False
    unindexed_ids: bool = False
    name: str | None = None
    symbol: str | None = None
    decimals: int | None = None
    total_supply: int | None = None


class _Sighting(NamedTuple):
    first_block: int
    shape: int | None  # the standard that its first transfer has the shape of
    supply_changed_at: int


class Tokens(Stage):
    name = "tokens"
    from_start = True
    job_rows = {Block: 20_000, Log: 50_000}

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        seen = _sightings(chain, span)
        known = stored(chain, list(seen))
        new = [TokenRow(chain.pk, a, s.first_block, standard=s.shape) for a, s in seen.items() if a not in known]
        moved = [row for a, row in known.items() if row.read_at is not None and row.read_at < seen[a].supply_changed_at]
        read = self.read(chain, source, span, new, moved) if seen else []
        with self.committing(chain, span):
            present = stored(chain, list(seen))  # as it is under the lock
            rows = present | {row.address: row for row in read}
            for address, row in rows.items():
                first = min(seen[address].first_block, present.get(address, row).first_block)
                rows[address] = row._replace(first_block=first, standard=row.standard or seen[address].shape)
            replace(chain, [row for address, row in rows.items() if row != present.get(address)])

    def read(
        self, chain: Chain, source: NodeSource, span: range, new: list[TokenRow], moved: list[TokenRow]
    ) -> list[TokenRow]:
        """`moved` are known tokens whose supply has changed."""
        state = recent_state(chain, source, span[-1])
        return [*_classified(state, _described(state, new)), *_with_supply(state, moved)]

    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return Token.objects.filter(chain=chain, read_at=None).exists()

    def do_chore(self, chain: Chain, source: NodeSource) -> None:
        stale = Token.objects.filter(chain=chain, read_at=None).values_list("address", flat=True)
        self.read_again(chain, source, list(stale[:_CHORE_TOKENS]))

    def read_again(self, chain: Chain, source: NodeSource, addresses: list[bytes]) -> None:
        """Name, symbol, decimals and supply. What kind of token it is stays, since balances were summed by that."""
        if not (rows := list(stored(chain, addresses).values())):
            return
        rows = _described(recent_state(chain, source, max(row.first_block for row in rows)), rows)
        with self.committing(chain):
            present = stored(chain, addresses)
            kept = {a: {"first_block": row.first_block, "standard": row.standard} for a, row in present.items()}
            replace(chain, [row._replace(**kept[row.address]) for row in rows if row.address in kept])  # type: ignore[arg-type]

    def unwind(self, chain: Chain, first: int) -> None:
        forget_probes(Token, chain, first, total_supply=None)


def wrapping_logs(chain: Chain, span: range) -> Iterator[tuple[int, int, bytes, bytes, int]]:
    """Each log in the form of WETH's Deposit or Withdrawal: key, transaction, contract, holder and change."""
    logs = Log.objects.filter(pk__range=chain.bounds(span.start, span[-1]), topic0__in=[DEPOSIT, WITHDRAWAL])
    columns = ("pk", "transaction_id", "address", "topic0", "topic1", "data")
    for key, transaction, address, event, holder, data in logs.filter(topic2=None).order_by("pk").values_list(*columns):
        if holder and len(data) == 32:
            yield key, transaction, address, holder[12:], int.from_bytes(data) * (1 if event == DEPOSIT else -1)


def _sightings(chain: Chain, span: range) -> dict[bytes, _Sighting]:
    seen: dict[bytes, _Sighting] = {}
    transfers = TokenTransfer.objects.filter(pk__range=chain.bounds(span.start, span[-1]))
    groups = transfers.values_list("token", "standard").annotate(
        first=Min("pk"), minted=Max("pk", filter=Q(sender=NOBODY) | Q(recipient=NOBODY), default=0)
    )
    wraps = [(address, None, key, key) for key, _, address, _, _ in wrapping_logs(chain, span)]
    for token, shape, first, minted in [*sorted(groups, key=lambda group: group[2]), *wraps]:
        new = _Sighting(keys.block_of(first), shape, keys.block_of(minted))
        old = seen.get(token, new)
        seen[token] = _Sighting(min(old[0], new[0]), old.shape, max(old[2], new[2]))
    return seen


def stored(chain: Chain, addresses: list[bytes]) -> dict[bytes, TokenRow]:
    found = bulk.fetch(Token, [chain.address_key(address) for address in addresses], *_COLUMNS)
    return {key[1:]: TokenRow(*row) for key, row in found.items()}


def replace(chain: Chain, rows: Sequence[TokenRow]) -> None:
    keyed = [(chain.address_key(row.address), *row) for row in rows]
    bulk.delete(Token, [row[0] for row in keyed])
    bulk.insert(Token, keyed)


def _described(state: State, rows: list[TokenRow]) -> list[TokenRow]:
    """One failing call loses no other field, and no earlier answer but the supply."""
    answers = iter(state.views([(row.address, question) for row in rows for question in _QUESTIONS]))
    described = []
    for row in rows:
        name, symbol, decimals, supply = (next(answers) for _ in _QUESTIONS)
        places = number_in(decimals)
        described.append(
            row._replace(
                read_at=state.block,
                name=_text(name) or row.name,
                symbol=_text(symbol) or row.symbol,
                decimals=row.decimals if places is None or places > 255 else places,
                total_supply=number_in(supply),
            )
        )
    return described


def _with_supply(state: State, rows: list[TokenRow]) -> list[TokenRow]:
    answers = state.views([(row.address, _SUPPLY) for row in rows])
    return [row._replace(read_at=state.block, total_supply=number_in(a)) for row, a in zip(rows, answers, strict=True)]


def _classified(state: State, rows: list[TokenRow]) -> list[TokenRow]:
    """Events give the standard, unless the contract's own answers say otherwise."""
    doubtful = [row.address for row in rows if row.standard == ERC20 and not row.decimals]
    answers = state.views([(address, _IS_ERC721) for address in doubtful])
    early_nfts = {address for address, answer in zip(doubtful, answers, strict=True) if number_in(answer) == 1}
    fungible = [row.address for row in rows if row.standard in (ERC20, None)]
    ether = dict(zip(fungible, state.ether(fungible), strict=True))
    classified = []
    for row in rows:
        if row.address in early_nfts:
            row = row._replace(standard=ERC721, unindexed_ids=True)
        elif row.standard == ERC721 and row.decimals:
            row = row._replace(standard=ERC20)  # a hybrid, whose balanceOf counts amounts
        elif row.address in ether:
            # Wallets and vaults emit Deposit too. A wrapper holds the ether for its supply, if the node can say.
            held = ether[row.address]
            wraps = held is None or (row.total_supply is not None and held >= row.total_supply)
            row = row._replace(wraps_ether=wraps, standard=ERC20 if wraps else row.standard)
        classified.append(row)
    return classified


def _text(answer: bytes | None) -> str | None:
    """An ABI string, or one word of text as MKR gives. Read leniently, since some tokens do not pad."""
    if not answer or len(answer) < 32:
        return None
    if len(answer) > 32:
        start = int.from_bytes(answer[:32]) + 32
        size = number_in(answer[start - 32 : start]) if start <= len(answer) else None
        if size is None or start + size > len(answer):
            return None
        answer = answer[start : start + min(size, 4 * MAX_TEXT)]
    return clean_text(answer.rstrip(b"\0"))[:MAX_TEXT] or None
