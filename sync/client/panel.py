"""A stream's sources together: asking them at once, and what follows when they disagree."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence

from django.conf import settings

from sync.client.source import Source
from sync.errors import Divergence
from sync.records import Claim, Json, Stream
from xchain.core.errors import one_line

log = logging.getLogger(__name__)


class Waiting(Exception):
    """Nothing can be done until a source moves. It is `harmless` while a quorum is where the replica is."""

    def __init__(self, text: str, *, harmless: bool = False) -> None:
        super().__init__(text)
        self.harmless = harmless


class Outvoted(Exception):
    """A quorum holds something else than the source whose rows these are."""

    def __init__(self, winner: Source) -> None:
        self.winner, self.visible = winner, False


class Halt(Exception):
    def __init__(self, divergence: Divergence, sources: Iterable[Source]) -> None:
        self.divergence, self.sources = divergence, list(sources)


class Panel:
    def __init__(self, stream: Stream, sources: Sequence[Source]) -> None:
        self.stream, self.sources = stream, sources
        # Counted on the configured sources, so that neither silence nor eviction lowers it.
        self.quorum = (
            min(settings.SYNC.quorum or len(sources) // 2 + 1, len(sources)) if settings.SYNC.compare_sources else 1
        )
        self.agreeing: int | None = None
        self._split: tuple[object, float] | None = None  # a disagreement, and since when it has stood
        self._alerts: dict[str, None] = {}

    @property
    def active(self) -> list[Source]:
        return [source for source in self.sources if not source.evicted]

    def others(self, primary: Source) -> list[Source]:
        return [source for source in self.active if source is not primary] if self.quorum > 1 else []

    def alert(self, text: str, details: object = "") -> None:
        if text not in self._alerts:
            self._alerts = dict.fromkeys([*self._alerts, text][-100:])
            log.error("DISCREPANCY_ALERT %s: %s %s", self.stream, text, details and one_line(details, 1000))

    def strike(self, source: Source, height: int, differences: list[Json]) -> None:
        self.alert(f"at block {height}, {source} differs from the quorum", differences)
        source.strikes = [at for at in {*source.strikes, height} if at > height - settings.SYNC.strike_window]
        if len(source.strikes) >= settings.SYNC.strikes and len(self.active) > max(self.quorum, 2):
            self._evict(source)

    def convict(self, source: Source, divergence: Divergence) -> None:
        """For a source whose rows are proven wrong. Halts if too few others remain."""
        self.alert(f"from {source}, {divergence}", divergence.mismatches)
        if len(self.active) <= self.quorum:
            raise Halt(divergence, [source])
        self._evict(source)

    def _evict(self, source: Source) -> None:
        source.evicted = True
        source.events.clear()
        log.error("%s: %s is evicted until a restart or a cleared halt", self.stream, source)

    def vote(self, primary: Source, own: Claim, claims: Mapping[Source, Claim], *, final: bool) -> None:
        """Returns only if a quorum holds `own`. Unless `final`, rows that change in place may differ by timing."""
        height = own.mark.height
        agreeing = [source for source, claim in claims.items() if not own.differences(claim)]
        dissent = {
            source: found for source, claim in claims.items() if (found := own.differences(claim, changing=final))
        }
        if len(agreeing) + 1 >= self.quorum:
            self.agreeing, self._split = len(agreeing) + 1, None
            for source, differences in dissent.items():
                self.strike(source, height, differences)
            return
        if dissent:
            differences = next(iter(dissent.values()))
            self.alert(f"at block {height}, {primary} differs from {', '.join(map(str, dissent))}", differences)
            blocs = (
                a
                for a in dissent
                if sum(not claims[a].differences(claims[b], changing=final) for b in dissent) >= self.quorum
            )
            if (winner := next(blocs, None)) or len(agreeing) + len(dissent) + 1 >= len(self.active):
                forked = any(own.mark.differences(claims[source].mark) for source in dissent)
                self._decide(primary, height, differences, winner, forked=forked)
        raise Waiting(f"waiting for a quorum on block {height}: {len(agreeing) + 1} of {self.quorum} sources agree")

    def _decide(
        self, primary: Source, height: int, differences: list[Json], winner: Source | None, *, forked: bool
    ) -> None:
        if forked:  # honest sources pass through a reorg at different moments
            if not self._split or self._split[0] != (height, differences):
                self._split = (height, differences), time.monotonic()
            if time.monotonic() - self._split[1] < settings.SYNC.confirm_seconds:
                return
        if winner:
            self._split = None
            if not forked:
                self._evict(primary)
            raise Outvoted(winner)
        if settings.SYNC.halt_on_divergence:
            reason = "cross-source-divergence" if len(self.active) == 2 else "no-source-quorum"
            raise Halt(Divergence(reason, height, f"the sources disagree on block {height}", differences), self.active)

    def review(self, primary: Source, tip: int, cause: str) -> None:
        """When no block can be added. Returns only if there is none to add."""
        known = [source for source in self.active if source.known]
        forked = [source for source in known if source.fork is not None]
        for source in forked:
            if time.monotonic() - source.raised_at > settings.SYNC.confirm_seconds:
                self.alert(f"{source} has another block {source.fork} than the replica")
        staying = [source for source in known if source.kept >= tip]
        if forked and len(staying) < self.quorum and all(s.known and (s.height or 0) > tip for s in self.active):
            height = min(source.kept for source in forked) + 1
            self.alert(f"the sources have built on different blocks {height}")
            self._decide(primary, height, [{"field": "identity", "forked": list(map(str, forked))}], None, forked=True)
        level = [source for source in staying if source.height == tip]
        if len(level) < self.quorum or any(source.offers(tip) for source in known):
            offering = sum(source.offers(tip) for source in known)
            raise Waiting(cause, harmless=len(level) >= self.quorum > offering)

    def calm(self) -> None:
        self._split = None

    def rollback_target(self, primary: Source | None, tip: int) -> int | None:
        """The highest block above which a quorum has dropped the replica's. A source that merely lags has no say."""
        voting = self.active if self.quorum > 1 else [primary] if primary else self.active[:1]
        lacking = [source for source in voting if source.known and source.kept < tip]
        # A source that is far behind and contradicts nothing is being rebuilt.
        near = [
            s for s in lacking if s.kept >= tip - settings.SYNC.rollback_depth and (s is primary or lacking == voting)
        ]
        kept = sorted(s.kept for s in lacking if s.fork is not None or s.retracted is not None or s in near)
        return kept[self.quorum - 1] if len(kept) >= self.quorum else None

    def reached(self) -> int | None:
        """The highest block that a quorum has."""
        heights = sorted((s.height for s in self.active if s.known and s.height is not None), reverse=True)
        return heights[self.quorum - 1] if len(heights) >= self.quorum else None
