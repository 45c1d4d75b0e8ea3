"""Settles which chain is real: by a pinned block, by an anchor node, or by a majority of the sources."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

from indexer.evm.records import Header
from indexer.models import Chain
from indexer.node.source import NodeSource
from sync.client.contacts import gather
from sync.errors import Refused, Unreachable
from sync.evm import replication
from sync.evm.upstream import Lie, Upstream
from xchain.core import spans
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKPOINT = 1024  # blocks between the hashes that are kept on the way down from a pinned block
_FRESH_SECONDS = 0.25


class Undecided(XchainError):
    """The sources cannot settle it just now."""


def held_by(count: int, holdings: Iterable[list[range]]) -> list[range]:
    """The blocks that at least so many have."""
    edges = sorted(
        (edge, step) for held in holdings for span in held for edge, step in ((span.start, 1), (span.stop, -1))
    )
    found, depth = [], 0
    for (edge, step), (following, _) in pairwise(edges):
        if (depth := depth + step) >= count:
            found.append(range(edge, following))
    return spans.merge(found)


def majority(votes: Iterable[T], voters: int) -> T | None:
    return next((value for value, count in Counter(votes).items() if count >= replication.quorum(voters)), None)


class Authority:
    def __init__(self, chain: Chain, anchor: NodeSource | None, checkpoints: dict[int, bytes]) -> None:
        """`checkpoints` are hashes known to lead to the pinned block, shared with whoever else needs them."""
        self.chain, self._anchor, self._checkpoints = chain, anchor, checkpoints
        self._known: dict[str, Upstream] = {}
        self.active: list[Upstream] = []
        self._surveyed_at = -float("inf")
        self._window: dict[int, bytes] = {}
        self._pin_checked: set[Upstream] = set()
        self._forked: set[Upstream] = set()  # near their tips, as every reorg has them for a moment

    def _reload(self) -> None:
        self.settings = replication.current(self.chain)
        self.active = [
            self._known.get(url) or self._known.setdefault(url, Upstream(url, self.chain))
            for url in self.settings.active
        ]

    @property
    def quorum(self) -> int:
        return 1 if self._anchor else replication.quorum(len(self.active))

    def came_back(self, url: str) -> None:
        if source := self._known.get(url):
            source.came_back()

    def drop(self, source: Upstream, cause: object) -> None:
        replication.drop(self.chain, source.url, str(cause))
        self._reload()

    def attempt(self, source: Upstream, ask: Callable[[Upstream], T | None]) -> T | None:
        try:
            if source in self.active and source.available and (answer := ask(source)) is not None:
                return answer
        except (Refused, Unreachable) as error:
            source.failed(error)
        except Lie as lie:
            self.drop(source, lie)
        return None

    def undecided(self, subject: str) -> Undecided:
        causes = "".join(f"; {source}: {source.error}" for source in self.active if source.error)
        return Undecided(f"{self.chain}: {subject}{causes}")

    def survey(self, number: int | None = None) -> dict[Upstream, bytes]:
        """Each source's hash at a height, which is empty if it lacks that block."""
        self._reload()
        answers = gather(self.active, lambda source: source.hash_at(number), self.quorum)
        self._surveyed_at = time.monotonic()
        return {source: answers[source] for source in self.active if source in answers}

    def answering(self) -> list[Upstream]:
        if time.monotonic() - self._surveyed_at > _FRESH_SECONDS:
            self.survey()
        return [source for source in self.active if source.extent and not isinstance(source.error, Unreachable)]

    def held(self, count: int | None = None) -> list[range]:
        holdings = [source.extent.held() for source in self.answering() if source.extent]
        if len(holdings) < self.quorum:
            raise self.undecided(f"{len(holdings)} of {len(self.active)} sources answer, and it takes {self.quorum}")
        return held_by(count or self.quorum, holdings)

    def offered(self) -> list[range]:
        """The blocks that can be tied to the real chain."""
        if not (pinned := self._pinned_span()):
            return self.held()
        alone = not self._anchor and len(self.active) == 1
        return spans.merge([pinned, *spans.without(self.held(), [range(pinned.start if alone else 0)])])

    def _pinned_span(self) -> range:
        """The blocks that links lead down to from the pinned one."""
        held, top = self.held(1), self.settings.pinned_number
        if top is None:
            return range(0)
        if not (found := [range(span.start, top + 1) for span in held if top in span]):
            raise self.undecided(f"no source has the trusted block {top}")
        return found[0]

    def check_pin(self) -> None:
        if self._pinned_span() and not self._pin_checked >= set(self.answering()):
            top, pin = self.settings.pinned_number, self.settings.pinned_hash
            if self._anchor and (header := self._anchor.header(top or 0)) and header.hash != pin:
                raise Undecided(f"{self.chain}: the anchor has another block {top} than --trusted-block")
            for source, theirs in self.survey(top).items():
                if theirs == pin:
                    self._pin_checked.add(source)
                elif theirs:
                    self.drop(source, _contradiction(top, theirs, pin))

    def prepare(self, lowest: int) -> None:
        """Walks down from the pinned block once, so that workers need not each do it."""
        if lowest in self._pinned_span() and lowest + _CHECKPOINT < min(self._checkpoints, default=float("inf")):
            self._pinned_hash(lowest)

    def _pinned_hash(self, number: int) -> bytes:
        self._checkpoints.setdefault(self.settings.pinned_number or 0, self.settings.pinned_hash)
        top = min(height for height in list(self._checkpoints) if height >= number)
        while number not in self._window:
            span = range(max((top - 1) // _CHECKPOINT * _CHECKPOINT, self._pinned_span().start), top + 1)
            self._window = {header.number: header.hash for header in self.headers(span, self._checkpoints[top])}
            self._checkpoints[top := span.start] = self._window[span.start]
        return self._window[number]

    def headers(self, span: range, top: bytes, among: Iterable[Upstream] | None = None) -> list[Header]:
        for source in list(self.active if among is None else among):
            if (headers := self.attempt(source, lambda source: source.headers(span))) and headers[-1].hash == top:
                return headers
        raise self.undecided(f"no source has the headers of {spans.describe(span)} on the real chain")

    def decide(self, number: int) -> tuple[bytes | None, list[Upstream]]:
        """The real block's hash, if that can be told, and the sources that say they have it."""
        votes = {source: theirs for source, theirs in self.survey(number).items() if theirs}
        if pinned := number in self._pinned_span():
            real: bytes | None = self._pinned_hash(number)
        elif self._anchor:
            real = header.hash if (header := self._anchor.header(number)) else None
        else:
            real = majority(votes.values(), len(self.active))
        if len({*votes.values(), real} - {None}) > 1:
            self._judge(number, real, votes, pinned)
        holders = [source for source, theirs in votes.items() if theirs == real and source in self.active]
        if len(holders) == len(self.active):
            self._forked.clear()
        return real, holders

    def _judge(self, number: int, real: bytes | None, votes: Mapping[Upstream, bytes], pinned: bool) -> None:
        """Near its own tip a source may merely be on a fork that it will leave."""
        depth = max(self.settings.chain.deepest_reorg, 1)
        final = {
            s for s in votes if pinned or (s.extent and any(span[-1] - number >= depth for span in s.extent.held()))
        }
        if real:
            for source in [source for source in votes if votes[source] != real]:
                cause = _contradiction(number, votes[source], real)
                if source in final:
                    self.drop(source, cause)
                elif source not in self._forked:
                    self._forked.add(source)
                    log.warning("%s: passing over the source %s: %s", self.chain, source, cause)
        elif not self._anchor and final == set(self.active):
            hashes = ", ".join(f"{source} has 0x{theirs.hex()}" for source, theirs in votes.items())
            replication.halt(self.chain, f"the sources have no majority on block {number}: {hashes}")
            self._reload()  # which raises

    def head(self) -> Header:
        """The highest block that is settled, and that some source has."""
        self._surveyed_at = -float("inf")
        self.check_pin()
        offered = self.offered()
        tips = {span[-1] for source in self.answering() if source.extent for span in source.extent.held()[-1:]}
        tips = {tip for tip in tips if any(tip in span for span in offered)} | {span[-1] for span in offered[-1:]}
        if self._anchor and tips:
            tips |= {height for height in [self._anchor.head_number()] if any(height in span for span in offered)}
        for number in sorted(tips, reverse=True):
            real, holders = self.decide(number)
            if real and holders:
                with suppress(Undecided):
                    return self.headers(range(number, number + 1), real, holders)[0]
        before = len(self.active)
        for tip in sorted(tips)[:1]:  # deep enough, a difference is no passing fork
            self.decide(max(tip - max(self.settings.chain.deepest_reorg, 1), offered[0].start))
        if len(self.active) < before:
            return self.head()
        agree = "the anchor confirms no source's tip" if self._anchor else "no majority of the sources agrees on a tip"
        raise self.undecided(agree if tips else "its sources have no blocks")


def _contradiction(number: int | None, theirs: bytes, real: bytes) -> str:
    return f"its block {number} is 0x{theirs.hex()}, and the real one is 0x{real.hex()}"
