"""Copies what a source learns about old blocks later: token readings, proxies, ABIs, signatures and corrections."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime
from itertools import zip_longest
from typing import Any

from django.conf import settings

from indexer import registry, signatures, store
from indexer.abi import files
from indexer.abi.types import BadAbi, from_text
from indexer.models import BalanceCorrection, Chain, Contract, ContractAbi
from indexer.stages import contracts, tokens
from indexer.stages.balances import Balances
from indexer.stages.traces import UNAVAILABLE, Traces
from sync.errors import Refused
from sync.evm import wire
from sync.evm.authority import Authority, Undecided
from sync.evm.stages import asking, token_row
from sync.evm.upstream import Upstream
from xchain.core import bulk, keys, spans
from xchain.core.database import writing

_MARGIN = 64  # blocks; a source reads state at its own tip, or a little behind


class Notes:
    def __init__(self) -> None:
        self._source: str | None = None
        self._since = self._generation = 0
        self._cursors: dict[str, str] = {}
        self._due = self._full_at = 0.0

    def take_turn(self, chain: Chain, source: Any, crew: object) -> None:
        if time.monotonic() >= self._due:
            with suppress(Undecided, store.Overtaken):  # the head reports sources that are away
                self.copy(chain, source.authority)
            self._due = time.monotonic() + min(settings.POLL_SECONDS, 1)

    def copy(self, chain: Chain, authority: Authority) -> None:
        store.refresh(chain)
        tip, generation = max((span[-1] for span in chain.indexed(tokens.Tokens.name)), default=0), chain.generation
        with asking(authority) as source:
            if source.url != self._source or time.monotonic() >= self._full_at:
                self._source, self._since, self._cursors = source.url, 0, {}
                self._full_at = time.monotonic() + settings.SYNC.full_audit_seconds
            since = max(min(self._since, tip) - _MARGIN - chain.deepest_reorg * (generation != self._generation), 0)
            self._copy_registry(chain, source)
            _copy_readings(chain, source, since)
            _copy_links(chain, source, since)
            _check_corrections(chain, source, since)
        _retry_traces(chain, authority)
        self._since, self._generation = tip, generation

    def _copy_registry(self, chain: Chain, source: Upstream) -> None:
        for kind, row_type, add in (
            ("signatures", wire.SignatureRow, _add_signatures),
            ("abis", wire.AbiRow, _add_abis),
        ):
            for page, rows in source.notes(kind, row_type, "", self._cursors.get(kind, "")):
                if rows:
                    try:
                        add(chain, rows)
                    except (BadAbi, ValueError, RecursionError) as error:
                        raise Refused(f"one of its {kind} is malformed: {error}") from None
                    self._cursors[kind] = str(page.next)


def _add_signatures(chain: Chain, rows: list[Any]) -> None:
    """Selectors are worked out here, so a source cannot give one a wrong name."""
    with writing():
        for origin in {row[2] for row in rows}:
            signatures.add(
                (from_text(text, "event" if size == 32 else "function") for size, text, own in rows if own == origin),
                origin,
            )


def _add_abis(chain: Chain, rows: list[Any]) -> None:
    """A version that the replica has already stays, even if it was added here."""
    with writing():
        registry.lock_stage(chain, registry.DECODING)
        for address, version, name, origin, verified, text, added_at in rows:
            if not chain.abis.filter(address=address, version=version).exists():
                fields = {
                    "name": name,
                    "source": origin,
                    "verified": verified,
                    "abi": files.abi_in(json.loads(text)).entries,
                }
                added = chain.abis.create(address=address, version=version, **fields)
                ContractAbi.objects.filter(pk=added.pk).update(added_at=datetime.fromtimestamp(added_at, UTC))
                registry.changed(chain, [address])


def _copy_readings(chain: Chain, source: Upstream, since: int) -> None:
    """What kind of token it is stays, since balances were summed by that."""

    def newer(rows: list[Any]) -> list[tokens.TokenRow]:
        present = tokens.stored(chain, [row[0] for row in rows])
        pairs = ((present[row[0]], token_row(chain, 0, row)) for row in rows if row[0] in present)
        kept = ("first_block", "standard", "wraps_ether", "unindexed_ids")
        return [row for old, new in pairs if (row := new._replace(**{n: getattr(old, n) for n in kept})) != old]

    for _, rows in source.notes("tokens", wire.TokenRow, f"from={since}"):
        if newer(rows):
            with tokens.Tokens().committing(chain):
                tokens.replace(chain, newer(rows))
    for _, rows in source.notes("contracts", wire.ContractRow, f"from={since}") if chain.abi_revision else ():
        theirs = {chain.address_key(address): tuple(reading) for address, *reading in rows}
        ours = bulk.fetch(Contract, list(theirs), "read_at", "has_code")
        if changed := [key for key in ours if ours[key] != theirs[key]]:
            with contracts.Contracts().committing(chain):
                for key in changed:
                    Contract.objects.filter(pk=key).update(read_at=theirs[key][0], has_code=theirs[key][1])


def _copy_links(chain: Chain, source: Upstream, since: int) -> None:
    if not (done := chain.indexed(contracts.Contracts.name)):
        return
    pages = list(source.notes("links", wire.LinkRow, f"from={since}&to={done[-1][-1]}"))
    if any(page.top != store.hash_at(chain, done[-1][-1]) for page, _ in pages):
        raise store.Overtaken
    theirs = dict.fromkeys(row for _, rows in pages for row in rows)
    ours: dict[Any, int] = {
        tuple(row[1:]): row[0]
        for row in chain.links.filter(block__gte=since).values_list("pk", "proxy", "target", "kind", "block")
    }
    # A link that a log announced is the replica's own finding, and the source has it too.
    gone = [link for link in ours if link not in theirs and link[3] > done[-1][-1]]
    if gone or theirs.keys() - ours.keys():
        with contracts.Contracts().committing(chain):
            registry.lock_stage(chain, registry.DECODING)
            chain.links.filter(pk__in=[ours[link] for link in gone]).delete()
            contracts.add_links(chain, [link for link in theirs if link not in ours])
            if gone:
                registry.changed(chain, {link[0] for link in gone})


def _check_corrections(chain: Chain, source: Upstream, since: int) -> None:
    """A correction comes after its block was summed, so the balances go back to that block."""
    done = spans.intersect(chain.indexed(Balances.name), source.extent.held(Balances.name) if source.extent else [])
    if not done or (first := max(since, done[0].start)) > (last := done[0][-1]):
        return
    theirs = []
    for page, rows in source.notes("corrections", wire.CorrectionRow, f"from={first}&to={last}"):
        if page.top != store.hash_at(chain, last):
            raise store.Overtaken
        theirs += [(at, token, wire.uint(token_id), holder, wire.uint(n)) for at, _, token, token_id, holder, n in rows]
    stored = BalanceCorrection.objects.filter(pk__range=chain.bounds(first, last)).order_by("pk")
    ours = [
        (keys.block_of(key), *rest) for key, *rest in stored.values_list("pk", "token", "token_id", "holder", "actual")
    ]
    if differing := next((pair for pair in zip_longest(ours, theirs) if pair[0] != pair[1]), None):
        again, stage = max(min(row[0] for row in differing if row), first), Balances()
        with stage.committing(chain):
            stage.unwind(chain, again)
            store.lock(chain)
            store.unmark(chain, stage.name, range(again, keys.MAX_BLOCK + 1))


def _retry_traces(chain: Chain, authority: Authority) -> None:
    extents = [s.extent for s in authority.answering() if s.extent and s.extent.trace_style]
    alike = [extent for extent in extents if chain.trace_style in ("", extent.trace_style)]
    traced = [
        span
        for extent in alike
        for span in spans.without(extent.held(Traces.name), spans.of_pairs(extent.traces_unavailable))
    ]
    found = [
        span for span in spans.intersect(chain.indexed(UNAVAILABLE), traced) if store.has_transactions(chain, span)
    ]
    if found:
        with Traces().committing(chain):
            store.lock(chain)
            for span in spans.intersect(chain.indexed(UNAVAILABLE), found):
                store.unmark(chain, UNAVAILABLE, span)
                store.unmark(chain, Traces.name, span)
