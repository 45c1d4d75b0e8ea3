"""Blocks from sync servers, for the indexer's own ingest. None is passed on before it is tied to the real chain."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import TypeVar

from indexer.evm import checks, scrutiny
from indexer.evm.errors import Invalid
from indexer.evm.records import Block, Header
from indexer.sources import BlockSource, Fetched, S
from sync.client.contacts import gather
from sync.evm import replication, stages, wire
from sync.evm.authority import Authority, Undecided, majority
from sync.evm.upstream import Lie, Upstream, check_links
from xchain.core import retry, spans

T = TypeVar("T")

_AS_JSON = 6  # times the size on the wire, uncompressed


class ReplicaSource(BlockSource):
    grows = True

    def __init__(self, authority: Authority, tries: int) -> None:
        self.authority, self._chain, self._tries = authority, authority.chain, tries

    def _patiently(self, work: Callable[[], T]) -> T:
        for attempt in range(1, self._tries):
            with suppress(Undecided):
                return work()
            time.sleep(retry.delay(attempt))
        return work()

    def head(self) -> Header:
        return self._patiently(self.authority.head)

    def head_number(self) -> int:
        return self.head().number

    def header(self, number: int) -> Header | None:
        real, holders = self.authority.decide(number)
        return self.authority.headers(range(number, number + 1), real, holders)[0] if real and holders else None

    def earliest(self, head: int) -> int:
        return min((span.start for span in self._patiently(self.authority.offered)), default=head)

    def within(self, span: range) -> list[range]:
        offered = spans.intersect(self._patiently(self.authority.offered), [span])
        for missing in spans.without(offered, self._chain.indexed())[:1]:
            self._patiently(partial(self.authority.prepare, missing.start))
        return offered

    def adapt(self, stage: S) -> S:
        return stages.adapted(stage, self.authority)  # type: ignore[no-any-return]

    def blocks(self, numbers: Sequence[int]) -> Iterator[Fetched]:
        for span in spans.of(numbers):
            while span:
                fetched = self._patiently(partial(self._next_page, span))
                yield from fetched
                span = span[len(fetched) :]

    def _next_page(self, span: range) -> list[Fetched]:
        authority = self.authority
        holders = [s for s in authority.answering() if s.extent and any(span.start in held for held in s.extent.held())]
        unchecked: list[Fetched] = []
        # A lagging survey may not show the newest block yet, so the others are asked too.
        for source in [*holders, *(other for other in authority.active if other not in holders)]:
            if fetched := authority.attempt(source, partial(self._checked_page, span)):
                if all(isinstance(item.result, Block) for item in fetched):
                    source.succeeded()
                    return fetched
                unchecked = fetched
        if unchecked:
            return unchecked
        raise authority.undecided(f"no source has {spans.describe(span)} on the real chain")

    def _checked_page(self, span: range, source: Upstream) -> list[Fetched] | None:
        if not (page := source.page("blocks", span)):
            return None
        decoded = list(map(wire.to_block, page.rows))
        check_links(span.start, [block.header for block, _ in decoded])
        fetched = [
            Fetched(block.header.number, self._accept(block, waived), _AS_JSON * len(row))
            for (block, waived), row in zip(decoded, page.rows, strict=True)
        ]
        # A block that failed may have any parent hash, so the page ends where passing and failing change places.
        passed, run = next(groupby(fetched, lambda item: isinstance(item.result, Block)))
        fetched = list(run)
        if not passed:
            return fetched
        blocks, span = [block for block, _ in decoded[: len(fetched)]], span[: len(fetched)]
        if self.authority.decide(span[-1])[0] != blocks[-1].header.hash:
            return None
        return fetched if self._others_agree(source, span, blocks) else None

    def _accept(self, block: Block, source_waived: bool) -> Block | Invalid:
        """Only this operator's own waivers count. The source's say no more than that it may not be lying."""
        chain = self._chain
        try:
            return checks.accept(block, chain.chain_id, chain.waived, scrutiny.faults(block, chain.chain_id))
        except checks.Failed as error:
            if source_waived:
                return error
            raise Lie(f"block {block.header.number}: {error.causes}") from None

    def _others_agree(self, source: Upstream, span: range, blocks: list[Block]) -> bool:
        authority = self.authority
        if len(authority.active) < 2 or all(scrutiny.is_plain(block, self._chain.chain_id) for block in blocks):
            return True

        def ask(other: Upstream) -> tuple[str, ...] | None:
            rows = other.whole("block-digests", span, blocks[-1].header.hash)
            return None if rows is None else tuple(wire.read(row, str) for row in rows)

        others = [other for other in authority.active if other is not source]
        votes = gather(others, ask, replication.quorum(len(authority.active)) - 1) | {
            source: tuple(map(wire.contents_digest, blocks))
        }
        if agreed := majority(votes.values(), len(authority.active)):
            for other in [other for other in votes if votes[other] != agreed]:
                replication.dispute(self._chain, other.url, f"it is outvoted on the rows of {spans.describe(span)}")
        return agreed == votes[source]
