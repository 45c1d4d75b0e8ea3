"""Adds the next blocks to a replica: from events where they suffice, else by a catch-up, and only with a quorum."""

import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from django.conf import settings

from sync.client.contacts import gather
from sync.client.panel import Panel, Waiting
from sync.client.source import Source
from sync.dataset import Replica
from sync.errors import Moved, Refused
from sync.records import Claim, Mark, Update

_EVENT_SECONDS = 0.5  # for the rest of a run of events to arrive


class _Decided(NamedTuple):
    first: int
    claim: Claim
    exact: bool
    silent: set[Source]


def shared_height(heights: Iterable[int], voters: int) -> int | None:
    return max((height for height, count in Counter(heights).items() if count >= voters), default=None)


def at_height(claims: Mapping[Source, Claim], height: int | None) -> dict[Source, Claim]:
    return {source: claim for source, claim in claims.items() if claim.mark.height == height}


class Advancing:
    def __init__(self, replica: Replica, panel: Panel) -> None:
        self._replica, self._panel = replica, panel
        self.exact = True  # the last vote compared everything that can be
        self._decided: deque[_Decided] = deque(maxlen=16)
        self._claims_exact = True
        self.reset()

    def reset(self) -> None:
        self._decided.clear()
        self._next_vote()

    def _next_vote(self) -> None:
        self._claims: dict[Source, Claim] = {}  # by catch-up, kept while the primary has yet to reach them
        self._by_events = True
        self._failed: tuple[object, float, Waiting] | None = None

    def step(self, primary: Source, tip: Mark) -> None:
        voters = [source for source in self._panel.others(primary) if source.offers(tip.height)]
        heights = [(source, source.height) for source in (primary, *voters)]
        if self._failed and self._failed[0] == heights and time.monotonic() < self._failed[1]:
            raise self._failed[2].with_traceback(None)
        try:
            last, agreed = self._vote(primary, voters, tip) if voters else (self._follow(primary, tip), [])
        except Waiting as waiting:
            self._failed = heights, time.monotonic() + settings.SYNC.confirm_seconds, waiting
            raise
        self._next_vote()
        for source in (primary, *agreed):
            source.has(last)

    def _follow(self, primary: Source, tip: Mark) -> int:
        run = primary.run(tip.height + 1)
        if not run:
            self._await_events([primary], tip)
        with self._updates(primary, tip, run) as updates, self._replica.changing(tip) as draft:
            for update in updates:
                draft.apply(update)
        return updates[-1].last

    def _await_events(self, sources: Sequence[Source], tip: Mark) -> None:
        coming = [source for source in sources if tip.height + 1 in source.events]
        if len(coming) == len(sources) and time.monotonic() - max(s.raised_at for s in coming) < _EVENT_SECONDS:
            raise Moved("more events are on their way")

    @contextmanager
    def _updates(self, primary: Source, tip: Mark, run: Sequence[Update]) -> Iterator[list[Update]]:
        if run:
            # A state hash can be checked only right after its block.
            cuts = [at + 1 for at, update in enumerate(run) if update.state_hash or update is run[-1]]
            yield [self._replica.merge(run[start:end]) for start, end in zip([0, *cuts], cuts, strict=False)]
            return
        with self._replica.since(primary.peer, tip.height + 1) as update:
            if update is None:
                raise Refused(f"it announced block {primary.height}, but has nothing after {tip.height}")
            yield [update]

    def _vote(self, primary: Source, voters: list[Source], tip: Mark) -> tuple[int, list[Source]]:
        first, needed = tip.height + 1, self._panel.quorum - 1
        exact = all(source.peer.extended for source in (primary, *voters))
        run, claims = self._from_events(primary, voters, first, exact) if self._by_events else ([], {})
        if not run:
            self._await_events([primary, *voters], tip)
            claims = self._from_catch_ups(voters, first, exact)
        target = shared_height(
            (c.mark.height for c in claims.values() if c.mark.height <= (primary.height or 0)), needed
        )
        if target is None:
            if shared_height((claim.mark.height for claim in claims.values()), needed) is None:
                self._claims = {}
            primary.doubted |= bool(claims)  # its tip may have moved since it was last heard
            raise Waiting(f"waiting for a quorum on block {first}: the sources are at different heights")
        claims, self._claims = at_height(claims, target), {}
        with self._updates(primary, tip, run) as updates, self._replica.changing(tip, voted=True) as draft:
            if updates[-1].last < target:
                primary.doubted = True
                raise Moved("the source has lost blocks")
            for update in updates:
                draft.apply(update)
            if ahead := updates[-1].last > target:
                draft.roll_back(target)
            own = draft.claim_since(first, exact)
            try:
                self._panel.vote(primary, own, claims, final=not (run or ahead))
            except Waiting:
                if run and any(own.differences(c) and not own.differences(c, changing=False) for c in claims.values()):
                    self._by_events = False
                    raise Moved("the events were built at different moments") from None
                raise
        self.exact = exact
        self._decided.append(_Decided(first, own, exact, set(self._panel.others(primary)) - claims.keys()))
        return target, [source for source, claim in claims.items() if not own.mark.differences(claim.mark)]

    def _from_events(
        self, primary: Source, voters: list[Source], first: int, exact: bool
    ) -> tuple[list[Update], dict[Source, Claim]]:
        run, needed = primary.run(first), self._panel.quorum - 1
        ends = [u.last for voter in voters for u in voter.run(first) if u.settled and u.last < first + len(run)]
        untrimmed = shared_height((end for end in ends if run[end - first].settled), needed)
        if (target := shared_height(ends, needed) if untrimmed is None else untrimmed) is None:
            return [], {}
        claims = {voter: claim for voter in voters if (claim := self._claim(voter, first, target, exact))}
        end = next(update.last for update in run[target - first :] if update.settled)
        return (run[: end - first + 1], claims) if len(claims) >= needed else ([], {})

    def _claim(self, voter: Source, first: int, last: int, exact: bool) -> Claim | None:
        run = voter.run(first)[: last - first + 1]
        if run and run[-1].last == last and run[-1].settled:
            with suppress(Refused):
                return self._replica.claim(self._replica.merge(run), exact)
        return None

    def _from_catch_ups(self, voters: list[Source], first: int, exact: bool) -> dict[Source, Claim]:
        def ask(voter: Source) -> Claim | None:
            with self._replica.since(voter.peer, first) as update:
                return self._replica.claim(update, exact) if update else None

        if exact != self._claims_exact:
            self._claims, self._claims_exact = {}, exact
        missing = [voter for voter in voters if voter not in self._claims]
        self._claims |= gather(missing, ask, self._panel.quorum - 1 - len(self._claims))
        return self._claims

    def hear_latecomers(self) -> None:
        """A source whose events came after the vote is still held to its result."""
        for first, own, exact, silent in self._decided:
            for voter in list(silent):
                if claim := self._claim(voter, first, own.mark.height, exact):
                    silent.remove(voter)
                    if differences := own.differences(claim, changing=False):
                        self._panel.strike(voter, own.mark.height, differences)
