"""The stages that ask a node, made to ask the sources. Each follows where the sources' own stage has been."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any

import msgspec

from indexer import reconciliation, store
from indexer.evm.errors import BlockError
from indexer.evm.traces import Frame
from indexer.models import Chain, Holding, account_key
from indexer.node.tracing import Gone, Target
from indexer.stages.balances import Balances
from indexer.stages.base import Forked, Progress, Stage
from indexer.stages.contracts import Contracts, Link
from indexer.stages.tokens import TokenRow, Tokens
from indexer.stages.traces import TraceRows, Traces
from sync.client.contacts import gather
from sync.errors import Refused, Unreachable
from sync.evm import replication, wire
from sync.evm.authority import Authority, Undecided, held_by, majority
from sync.evm.upstream import Upstream
from sync.models import Replication
from xchain.core import bulk, spans
from xchain.core.database import writing

_ADDRESSES = 300  # in one URL


def notes_source(authority: Authority) -> Upstream:
    """It stays the same while it answers, since another's corrections would have balances summed again."""
    if not (answering := authority.answering()):
        raise authority.undecided("no source answers")
    with_stages = [source for source in answering if source.extent and source.extent.held(Tokens.name)] or answering
    source = next((source for source in with_stages if source.url == authority.settings.notes_from), with_stages[0])
    if source.url != authority.settings.notes_from:
        with writing():
            Replication.objects.filter(chain=authority.chain).update(notes_from=source.url)
        authority.settings.notes_from = source.url
    return source


@contextmanager
def asking(authority: Authority) -> Iterator[Upstream]:
    source = notes_source(authority)
    try:
        yield source
    except (Refused, Unreachable) as error:
        source.failed(error)
        raise authority.undecided("cannot read from a source") from None


def token_row(chain: Chain, first_block: int, row: Sequence[Any]) -> TokenRow:
    return TokenRow(chain.pk, row[0], first_block, *row[1:-1], wire.uint(row[-1]))  # type: ignore[call-arg]


class _Copied(Stage):
    def __init__(self, authority: Authority) -> None:
        self._authority = authority

    def done_upstream(self) -> list[range]:
        extent = notes_source(self._authority).extent
        return extent.held(self.name) if extent else []

    def pending(self, progress: Progress, scope: range) -> list[range]:
        if own := super().pending(progress, scope):
            with suppress(Undecided):  # the head reports that
                return spans.intersect(own, self.done_upstream())
        return []

    def _notes(self, kind: str, row_type: Any, span: range, query: str) -> list[Any]:
        """Of the chain that the replica has."""
        chain, found = self._authority.chain, []
        with asking(self._authority) as source:
            for page, rows in source.notes(kind, row_type, f"from={span.start}&to={span[-1]}{query}"):
                if page.top != store.hash_at(chain, span[-1]):
                    raise Forked(f"{chain} block {span[-1]}: {source} does not have the stored block")
                found += rows
                if query:
                    break
        return found

    def _by_address(self, kind: str, row_type: Any, span: range, addresses: list[bytes]) -> dict[bytes, Any]:
        lists = (
            ",".join(map(bytes.hex, addresses[at : at + _ADDRESSES])) for at in range(0, len(addresses), _ADDRESSES)
        )
        found = {row[0]: row for listed in lists for row in self._notes(kind, row_type, span, f"&addresses={listed}")}
        if not found.keys() >= set(addresses):
            raise store.Overtaken  # the source has had a reorg since
        return found


class CopiedTokens(_Copied, Tokens):
    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return False  # `notes` brings later readings

    def read(
        self, chain: Chain, source: Any, span: range, new: list[TokenRow], moved: list[TokenRow]
    ) -> list[TokenRow]:
        found = self._by_address("tokens", wire.TokenRow, span, [row.address for row in new])
        return [token_row(chain, row.first_block, found[row.address]) for row in new]


class CopiedContracts(_Copied, Contracts):
    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return False

    def probe(self, chain: Chain, source: Any, span: range, new: dict[bytes, int]) -> tuple[list[bulk.Row], list[Link]]:
        found = self._by_address("contracts", wire.ContractRow, span, list(new))
        return [(chain.address_key(a), chain.pk, a, first, *found[a][1:]) for a, first in new.items()], []


class CopiedBalances(_Copied, Balances):
    """Sums its own transfers, and applies the source's corrections at the blocks where they were made."""

    _due: Sequence[Any] = ()

    def pending(self, progress: Progress, scope: range) -> list[range]:
        own = Balances.pending(self, progress, scope)
        return [span for span in super().pending(progress, scope)[:1] if span.start == own[0].start]

    def execute(self, chain: Chain, source: Any, span: range) -> None:
        corrections = self._notes("corrections", wire.CorrectionRow, span, "")
        by_block = {number: list(rows) for number, rows in groupby(corrections, lambda row: row[0]) if number in span}
        for last in sorted({*by_block, span[-1]}):
            self._due = by_block.get(last, ())
            super().execute(chain, source, range(span.start, last + 1))
            span = range(last + 1, span.stop)

    def finish(self, chain: Chain, block: int) -> None:
        batch: dict[bytes, tuple[Holding, int]] = {}
        for _, standard, token, token_id, holder, actual in self._due:
            account = account_key(chain.ordinal, token, holder, token_id := wire.uint(token_id))
            if account in batch:  # corrected twice
                self._record(chain, block, batch)
                batch = {}
            batch[account] = Holding(account, standard, token, token_id, holder), wire.uint(actual)
        self._record(chain, block, batch)

    def _record(self, chain: Chain, block: int, batch: dict[bytes, tuple[Holding, int]]) -> None:
        if batch:
            stored = Holding.objects.in_bulk(list(batch))
            holdings = [stored.get(account, blank) for account, (blank, _) in batch.items()]
            reconciliation.record(chain, block, holdings, {account: actual for account, (_, actual) in batch.items()})


class CopiedTraces(_Copied, Traces):
    """A block's traces need a majority of the sources that have any."""

    def _voters(self, style: str) -> list[Upstream]:
        """One that does not answer may have traces, so it counts."""
        self._authority.answering()
        return [
            s
            for s in self._authority.active
            if not s.extent or (s.extent.traces_on and s.extent.trace_style in ("", style))
        ]

    def _style(self, chain: Chain) -> str:
        styles = Counter(s.extent.trace_style for s in self._authority.answering() if s.extent and s.extent.trace_style)
        return chain.trace_style or max(styles, key=styles.__getitem__, default="")

    def done_upstream(self) -> list[range]:
        voters = self._voters(self._style(self._authority.chain))
        return held_by(replication.quorum(len(voters)), [s.extent.held(self.name) for s in voters if s.extent])

    def resume(self, chain: Chain, source: Any) -> None:
        """`notes` looks for traces that the sources have got since."""

    def trace(self, chain: Chain, source: Any, targets: Sequence[Target], rows: TraceRows) -> dict[int, BlockError]:
        if not targets:
            return {}
        span, style = range(targets[0].number, targets[-1].number + 1), self._style(chain)
        voters, top = self._voters(style), targets[-1].hash
        agreed = self._vote(voters, span, top, targets) if len(voters) > 1 else None
        left = {target.number: target for target in targets if agreed is None or agreed[target.number]}
        failed: dict[int, BlockError] = {t.number: Gone("no source has them") for t in targets if t.number not in left}
        for voter in voters:
            found = self._authority.attempt(voter, lambda voter: _traces(voter, span, top, left)) if left else None
            for number, frames in (found or {}).items():
                if frames is None and agreed is None:
                    failed[left.pop(number).number] = Gone("the source has none")
                elif frames is not None and (agreed is None or agreed[number] == wire.traces_digest(frames)):
                    rows.style = style
                    rows.add(left.pop(number).number, frames)
        if left:
            raise Forked(f"{chain} block {min(left)}: no source gave the traces of the stored block")
        return failed

    def _vote(
        self, voters: list[Upstream], span: range, top: bytes, targets: Sequence[Target]
    ) -> dict[int, str | None]:
        def ask(voter: Upstream) -> list[str | None] | None:
            rows = voter.whole("trace-digests", span, top)
            return None if rows is None else [wire.read(row, _DIGEST) for row in rows]

        chain, lists, agreed = self._authority.chain, gather(voters, ask, replication.quorum(len(voters))), {}
        for number in (target.number for target in targets):
            votes = {voter: digest for voter, own in lists.items() if (digest := own[number - span.start])}
            agreed[number] = winner = majority(votes.values(), len(voters) - len(lists) + len(votes))
            if not winner and len(lists) < len(voters):
                raise Forked(f"{chain} block {number}: too few sources gave the traces of the stored block")
            if not winner and votes:
                raise Undecided(f"{chain} block {number}: its sources disagree on its traces")
            for voter in [voter for voter in votes if votes[voter] != winner]:
                replication.dispute(chain, voter.url, f"it is outvoted on the traces of block {number}")
        return agreed


_DIGEST: Any = str | None


def _traces(
    source: Upstream, span: range, top: bytes, targets: dict[int, Target]
) -> dict[int, list[list[Frame]] | None] | None:
    rows: list[msgspec.Raw] | None = source.whole("traces", span, top)
    found = {number: wire.to_frames(rows[number - span.start]) for number in targets} if rows else {}
    for number, transactions in found.items():
        if transactions is not None and not targets[number].required <= len(transactions) <= len(
            targets[number].transactions
        ):
            raise Refused(f"its traces of block {number} are not one for each transaction")
    return found or None


_COPIES = {copy.name: copy for copy in (CopiedTokens, CopiedContracts, CopiedBalances, CopiedTraces)}


def adapted(stage: Any, authority: Authority) -> Any:
    return _COPIES[stage.name](authority) if stage.name in _COPIES else stage
