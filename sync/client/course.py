"""Decides a replica's next step. Nothing becomes visible before it is verified, and with several sources, voted on."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from django.conf import settings

from sync.client.advancing import Advancing
from sync.client.bootstrap import bootstrap
from sync.client.contacts import gather
from sync.client.panel import Halt, Outvoted, Panel, Waiting
from sync.client.reports import describe_halt
from sync.client.source import Source
from sync.client.upkeep import Upkeep
from sync.dataset import Replica
from sync.errors import Divergence, LookupsDiffer, Misfit, Refused, Unreachable
from sync.records import Json, Mark

log = logging.getLogger(__name__)

_FAILOVER = 3  # times HASH_CONFIRM_TIMEOUT
_VOTED_CATCH_UP = 20_000  # blocks; comparing more takes memory, and a bootstrap is about as quick


class Course:
    def __init__(
        self, replica: Replica, urls: Sequence[str], wake: Callable[[], None], wait: Callable[[Waiting | None], None]
    ) -> None:
        """`wait` is told why a long step stands still, and when it no longer does."""
        self.replica, self.stream, self._wait = replica, replica.stream, wait
        self.sources = [Source(url, replica, wake) for url in urls]
        self.panel = Panel(self.stream, self.sources)
        self.advancing, self.upkeep = Advancing(replica, self.panel), Upkeep(replica, self.panel, wake)
        self.tip: Mark | None = None
        self.halt: Json | None = None
        self.once = False  # it ends at the sources' tip, so nothing is put off
        self._passed_since = float("inf")
        self._rebuild = self._outvoted = self._schema_copied = False
        self._preferred: Source | None = None  # for the next bootstrap
        self._suspect: tuple[Source, Divergence | LookupsDiffer] | None = None

    def step(self) -> bool:
        """True if there may be more to do at once."""
        self.replica.open([source.peer for source in self.sources])
        tip, recorded, halt = self.replica.state()
        self._notice(tip, halt)
        for source in self.sources:
            source.absorb(None if halt else tip)
        if halt:
            return False
        primary = next((source for source in self.sources if source.peer.url == recorded), None)
        self._check_sources(tip)
        if tip and (keep := self.panel.rollback_target(primary, tip.height)) is not None:
            return self._roll_back(tip, keep)
        if not tip or self._rebuild:
            return self._bootstrap(tip)
        if not primary or primary.evicted or self._outvoted or self._passed_by(primary, tip):
            return self._change_source(primary, tip, verify=recorded is None)
        with self._relying_on(primary):
            return self._advance(primary, tip)
        return True

    def _notice(self, tip: Mark | None, halt: Json | None) -> None:
        """What an operator has done meanwhile."""
        if halt and halt != self.halt:
            log.error("%s", describe_halt(self.stream, halt))
        if self.halt and not halt:
            log.info("%s: the halt was cleared", self.stream)
            for source in self.sources:
                source.forgive()
            self.upkeep.restart(fresh=False)
        if tip != self.tip or (self.halt and not halt):
            self._start_over()
        self.tip, self.halt = tip, halt

    def _start_over(self) -> None:
        self._suspect, self._passed_since = None, float("inf")
        self.advancing.reset()
        self.panel.calm()
        for source in self.sources:
            source.reset()

    def _check_sources(self, tip: Mark | None) -> None:
        height = tip.height if tip else -1
        self.advancing.hear_latecomers()
        for source in self.panel.active:
            source.check_by_events(height)
            source.forget(height)
        if doubted := [source for source in self.panel.active if source.doubted and source.available]:
            own = self.replica.marks(height - settings.SYNC.rollback_depth, height)
            enough = self.panel.quorum - sum(source.known for source in self.sources)
            for source, (head, fork) in gather(doubted, lambda s: s.compare(own), enough).items():
                source.settle(head, fork, height)
                if fork is not None and self._suspect and self._suspect[0] is source:
                    self._suspect = None  # that explains it

    def _roll_back(self, tip: Mark, keep: int) -> bool:
        if tip.height - keep > settings.SYNC.rollback_depth and self.replica.marks(
            keep, tip.height - settings.SYNC.rollback_depth
        ):
            text = f"a reorg is more than {settings.SYNC.rollback_depth} blocks deep (MAX_ROLLBACK_DEPTH)"
            raise Halt(Divergence("max-rollback-depth-exceeded", keep + 1, text), self.panel.active)
        try:
            with self.replica.changing(tip) as draft:
                draft.roll_back(keep)
        except Refused as error:
            raise Halt(Divergence("reorg-rollback-failed", keep + 1, str(error)), []) from None
        log.info("%s: reorg; rolled back from block %d to %d", self.stream, tip.height, keep)
        self.tip, self._suspect = self.replica.state().tip, None
        self.advancing.reset()
        self.panel.calm()
        self.upkeep.changed()
        for source in self.sources:
            source.rolled_back(keep)
        return True

    def _candidates(self, lowest: int) -> list[Source]:
        """The sources that could give the rows, the best first."""
        ready = [s for s in self.sources if s.known and s.available and s.height is not None and s.height >= lowest]
        extended = sum(source.peer.extended for source in ready) >= self.panel.quorum > 1
        return sorted(ready, key=lambda s: (extended and not s.peer.extended, s.failures, s is not self._preferred))

    def _bootstrap(self, tip: Mark | None) -> bool:
        if self.panel.reached() is None:
            empty = [source for source in self.sources if source.known and source.height is None]
            if not tip and len(empty) >= self.panel.quorum:
                if not self._schema_copied and empty[0].available:
                    with self._relying_on(empty[0], proven=True):
                        self.replica.copy_schema(empty[0].peer)
                        self._schema_copied = True
                raise Waiting("the sources have no blocks yet", harmless=True)
            raise Waiting(self._lack_of_quorum("a bootstrap"))
        # Not from a fork, which would be a rollback on one source's word.
        if not (ready := [s for s in self._candidates(tip.height if tip else 0) if s.fork is None]):
            raise Waiting(self._lack_of_quorum("a bootstrap"))
        self._wait(None)
        with self._relying_on(primary := ready[0], proven=True):
            compared = bootstrap(self.replica, self.panel, primary, self._wait)
            self._rebuild, self._outvoted, self._preferred = False, False, None
            self.upkeep.restart(fresh=True, compared=compared)
            primary.succeeded()
        return True

    def _passed_by(self, primary: Source, tip: Mark) -> bool:
        """Changing the source may cost a bootstrap, so a short outage does not."""
        others = [source for source in self.sources if source is not primary and source.offers(tip.height)]
        # Catch-ups end at their source's tip, so one that is stuck below the others can vote, but cannot give the rows.
        stuck = primary.offers(tip.height) and time.monotonic() - primary.raised_at > settings.SYNC.stale_seconds
        if len(others) + (stuck and any(source.offers(primary.kept) for source in others)) < self.panel.quorum:
            self._passed_since = float("inf")
            return False
        self._passed_since = min(self._passed_since, time.monotonic())
        return (
            self.once and bool(primary.error)
        ) or time.monotonic() - self._passed_since > _FAILOVER * settings.SYNC.confirm_seconds

    def _change_source(self, old: Source | None, tip: Mark, *, verify: bool) -> bool:
        ready = [source for source in self._candidates(tip.height) if source is not old and source.fork is None]
        if not ready:
            raise Waiting(self._lack_of_quorum(f"block {tip.height}"))
        new = self._preferred = max(ready, key=lambda source: source.offers(tip.height))
        log.info("%s: checking the replica against %s, to take rows from it", self.stream, new)
        with self._relying_on(new):
            try:
                self.replica.adopt(new.peer, tip, verify=verify)
            except (LookupsDiffer, Divergence) as error:
                log.warning("%s: bootstrapping again, because %s", self.stream, error)
                self._rebuild = True
            self._outvoted, self._passed_since = False, float("inf")
            self.advancing.reset()
            self.upkeep.restart(fresh=False)
        return True

    def _advance(self, primary: Source, tip: Mark) -> bool:
        offering = [source for source in (primary, *self.panel.others(primary)) if source.offers(tip.height)]
        if primary in offering and primary.available and len(offering) >= self.panel.quorum:
            if self.panel.quorum > 1 and (self.panel.reached() or 0) - tip.height > _VOTED_CATCH_UP:
                self._rebuild, self._preferred = True, primary
                return True
            self.advancing.step(primary, tip)
            self.tip = self.replica.state().tip
            self._suspect, self._schema_copied, self._passed_since = None, False, float("inf")
            primary.succeeded()
            self.upkeep.changed()
            if not self.once and self.tip and primary.height == self.tip.height:
                self.upkeep.step(primary, self.tip)
            return True
        if primary.known and primary.fork is None and primary.height == tip.height and primary.available:
            if self._suspect and self._suspect[0] is primary and isinstance(self._suspect[1], Divergence):
                raise self._suspect[1]  # the block that failed is not to be had again
            (self.upkeep.finish if self.once else self.upkeep.step)(primary, tip)
        self.panel.review(primary, tip.height, self._lack_of_quorum(f"block {tip.height + 1}"))
        return False

    def _lack_of_quorum(self, subject: str) -> str:
        causes = "".join(f"; {source}: {source.error}" for source in self.panel.active if source.error)
        return f"waiting for {'a quorum' if self.panel.quorum > 1 else 'the source'} on {subject}{causes}"

    @contextmanager
    def _relying_on(self, source: Source, *, proven: bool = False) -> Iterator[None]:
        """Turns what goes wrong with a source's rows into the next step. `proven` where no reorg can be the cause."""
        try:
            try:
                yield
            except Misfit as error:
                if proven or self._schema_copied:
                    raise
                log.info("%s: copying the schema again, because %s", self.stream, error)
                self._schema_copied, proven = True, True
                self._rebuild, self._preferred = not self.replica.copy_schema(source.peer), source
        except Outvoted as verdict:
            self._outvoted, self._preferred = True, verdict.winner
            self._rebuild |= verdict.visible
            source.failures += 1
        except (Divergence, LookupsDiffer) as error:
            if not (proven or (self._suspect and self._suspect[0] is source)):
                # An unannounced fork fails in the same way, so look for one, and then try by a catch-up.
                log.warning("%s: from %s, %s; looking for a fork", self.stream, source, error)
                self._suspect = source, error
                source.reset()
                return
            self._suspect = None
            if isinstance(error, Divergence):
                self.panel.convict(source, error)
            elif proven:
                source.failed(error)
            else:
                log.warning("%s: bootstrapping again, because %s", self.stream, error)
                self._rebuild, self._preferred = True, source
        except (Refused, Unreachable) as error:
            if source.events and isinstance(error, Refused):  # a catch-up may do what its events did not
                log.warning("%s: source %s: %s", self.stream, source, error)
                source.reset()
                return
            self._schema_copied = False
            source.failed(error)
            raise Waiting(f"{source}: {error}") from None
