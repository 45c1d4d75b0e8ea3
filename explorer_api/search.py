"""One box for a hash, an address, a block number, a name, a signature, or text in decoded events."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from django.conf import settings
from django.db.models import Exists, OuterRef, QuerySet

from explorer_api import queries, search_sql
from explorer_api.coverage import progress
from indexer import signatures
from indexer.abi import builtin
from indexer.abi.types import BadAbi, Fragment, from_text
from indexer.evm.hashes import keccak
from indexer.models import Block, BlockRow, Chain, ContractAbi, Log, SearchIndex, Signature, Token, Transaction
from indexer.search import documents, engine
from indexer.stages.decoding import Decoding
from indexer.stages.search import Search
from xchain.core import keys, spans
from xchain.core.breaker import Breaker

log = logging.getLogger(__name__)

MAX_LENGTH = 300  # characters; a token's name has at most 256
DEFAULT_LIMIT, MAX_LIMIT = 10, 50

Row = TypeVar("Row", bound=BlockRow)

_HEX = re.compile("(?:0[xX])?([0-9a-fA-F]{64}|[0-9a-fA-F]{40})|0[xX]([0-9a-fA-F]{8})")
_NUMBER = re.compile("#?([0-9]{1,10}|[0-9]{1,3}(?:,[0-9]{3}){1,3})")
breaker = Breaker(failures=2, open_seconds=10)


@dataclass
class Found:
    blocks: list[Block] = field(default_factory=list)
    transactions: list[Transaction] = field(default_factory=list)
    addresses: list[bytes] = field(default_factory=list)
    tokens: list[Token] = field(default_factory=list)
    contracts: list[ContractAbi] = field(default_factory=list)
    signatures: list[Fragment] = field(default_factory=list)
    logs: list[Log] = field(default_factory=list)
    engine: str = "sql"


def find(chain: Chain, text: str, limit: int = DEFAULT_LIMIT) -> Found:
    """At most `limit` of each kind of thing, the best first. Call it inside a snapshot."""
    text, found = text.replace("\0", " ").strip(), Found()
    if hexed := _HEX.fullmatch(text):
        text = f"0x{(hexed[1] or hexed[2]).lower()}"
        _by_bytes(chain, bytes.fromhex(text[2:]), found)
    elif "(" in text:
        found.signatures = _by_signature(text)
    del found.signatures[limit:]
    if found != Found() or not (words := search_sql.words_in(text)):
        return found
    if (number := _NUMBER.fullmatch(text)) and (height := int(number[1].replace(",", ""))) <= keys.MAX_BLOCK:
        found.blocks = list(filter(None, [queries.block(chain, height)]))
    found.tokens = _tokens(chain, text, words, limit)
    found.contracts = _contracts(chain, words, limit)
    found.signatures = _signatures(words, limit)
    _by_content(chain, words, limit, found)
    return found


def _by_bytes(chain: Chain, value: bytes, found: Found) -> None:
    if len(value) == 20:
        found.addresses = [value]  # any address has a page, if only for its balance
        found.tokens = list(_real_tokens().filter(pk=chain.address_key(value)))
        found.contracts = list(_latest_abis().filter(chain=chain, address=value))
        return
    found.signatures = signatures.find([value]).get(value, [])
    if len(value) == 32:
        found.blocks = list(filter(None, [queries.block(chain, value)]))
        found.transactions = list(filter(None, [queries.transaction(chain, value)]))


def _by_signature(text: str) -> list[Fragment]:
    with suppress(BadAbi):
        signature = from_text(text).signature
        hash = keccak(signature.encode())
        known = signatures.find([hash[:4], hash]).values()
        return [fragment for fragments in known for fragment in fragments if fragment.signature == signature]
    return []


def _real_tokens() -> QuerySet[Token]:
    return Token.objects.exclude(standard=None)


def _latest_abis() -> QuerySet[ContractAbi]:
    later = ContractAbi.objects.filter(chain=OuterRef("chain"), address=OuterRef("address"))
    return ContractAbi.objects.defer("abi").exclude(Exists(later.filter(version__gt=OuterRef("version"))))


def _tokens(chain: Chain, text: str, words: Sequence[str], limit: int) -> list[Token]:
    exact = search_sql.tokens_called(chain, text, limit)
    others = search_sql.named(search_sql.TOKENS, chain, words, MAX_LIMIT) if len(exact) < limit else []
    rows = _real_tokens().filter(pk__in=[*exact, *others])
    return sorted(rows, key=lambda row: (row.pk not in exact, row.first_block, row.pk))[:limit]


def _contracts(chain: Chain, words: Sequence[str], limit: int) -> list[ContractAbi]:
    rows = _latest_abis().filter(pk__in=search_sql.named(search_sql.ABIS, chain, words, MAX_LIMIT))
    return sorted(rows, key=lambda row: (len(row.name), not row.verified, row.pk))[:limit]


def _signatures(words: Sequence[str], limit: int) -> list[Fragment]:
    """The shortest names first, and among those the built-in ones."""
    built_in = [
        fragment
        for group in (*builtin.standard().values(), *builtin.common().values())
        for fragment in group
        if len(words) == 1 and len(words[0]) > 1 and fragment.name.lower().startswith(words[0].lower())
    ]
    rows = Signature.objects.filter(pk__in=search_sql.named(search_sql.SIGNATURES, None, words, MAX_LIMIT))
    best = sorted(rows, key=lambda row: (row.text.index("("), len(row.text), row.pk))[:limit]
    added = [from_text(row.text, "event" if len(row.selector) == 32 else "function") for row in best]
    distinct = {(fragment.selector, fragment.declaration): fragment for fragment in (*built_in, *added)}
    return sorted(distinct.values(), key=lambda fragment: len(fragment.name))[:limit]


def _by_content(chain: Chain, words: Sequence[str], limit: int, found: Found) -> None:
    if hits := _ask_engine(chain, words, limit):
        found.engine = "opensearch"
        blocks = _stored(queries.blocks(), hits[documents.BLOCK], lambda row: row)
        found.blocks = list(dict.fromkeys([*found.blocks, *blocks]))[:limit]
        found.transactions = _stored(queries.transactions(), hits[documents.TRANSACTION], lambda row: row.block)
        found.logs = _stored(queries.logs(), hits[documents.LOG], lambda row: row.transaction.block)
        done = progress(chain)
        if not (spans.without(done[Decoding.name], done[Search.name]) or chain.resends.exists()):
            return
    # While the engine is behind, SQL fills in.
    rows = {*found.logs, *queries.logs().filter(pk__in=search_sql.events(chain, words, limit))}
    found.logs = sorted(rows, key=lambda row: -row.id)[:limit]


def _ask_engine(chain: Chain, words: Sequence[str], limit: int) -> dict[str, list[engine.Hit]] | None:
    if (
        not settings.SEARCH_URL
        or breaker.state == "open"
        or not (index := SearchIndex.objects.filter(chain=chain).first())
    ):
        return None
    try:
        hits = engine.find(index.name, words, limit, index.orphans_from)
    except engine.Unavailable as error:
        if breaker.state == "closed":
            log.warning("%s; searching in SQL", error)
        breaker.failed()
        return None
    breaker.succeeded()
    return hits


def _stored(rows: QuerySet[Row], hits: list[engine.Hit], block_of: Callable[[Any], Block]) -> list[Row]:
    """The engine only points. Whatever it still holds of an orphaned block is left out here."""
    hashes = {(hit.key, hit.block_hash) for hit in hits}
    at_those_places = rows.filter(pk__in=[hit.key for hit in hits])
    return sorted((row for row in at_those_places if (row.id, block_of(row).hash) in hashes), key=lambda row: -row.id)
