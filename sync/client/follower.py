"""The client of one stream. Nothing becomes visible before it is verified, and with several sources, voted on."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.conf import settings

from sync.client.advancing import Advancing
from sync.client.bootstrap import bootstrap
from sync.client.contacts import gather
from sync.client.panel import Halt, Outvoted, Panel, Waiting
from sync.client.source import Source
from sync.client.upkeep import Upkeep
from sync.dataset import Replica
from sync.errors import Divergence, LookupsDiffer, Misfit, Moved, Refused, Unreachable
from sync.records import Json, Mark, mark_fields
from xchain.core.errors import XchainError, one_line
from xchain.core.redaction import redact

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.25
_FAILOVER, _GIVE_UP = 3, 4  # times HASH_CONFIRM_TIMEOUT
_VOTED_CATCH_UP = 20_000  # blocks; comparing more takes memory, and a bootstrap is about as quick
_HEARTBEAT_SECONDS, _QUIET_HEARTBEAT_SECONDS = 5, 20


class Follower:
    def __init__(self, replica: Replica, urls: Sequence[str]) -> None:
        self.replica, self.stream = replica, replica.stream
        self._changed = threading.Event()
        self.wake = self._changed.set
        self.sources = [Source(url, replica, self.wake) for url in urls]
        self._panel = Panel(self.stream, self.sources)
        self._advancing, self._upkeep = Advancing(replica, self._panel), Upkeep(replica, self._panel, self.wake)
        self.tip: Mark | None = None
        self.halt: Json | None = None
        self.waiting: Waiting | None = None
        self._waiting_since = self._passed_since = float("inf")
        self._turned_at = time.monotonic()
        self._rebuild = self._outvoted = self._schema_copied = self._once = False
        self._preferred: Source | None = None  # for the next bootstrap
        self._suspect: tuple[Source, Divergence | LookupsDiffer] | None = None

    def run(self, stop: threading.Event) -> None:
        self._warn()
        for source in self.sources:
            for loop in (source.listener.run, lambda stop, source=source: self._send_heartbeats(source, stop)):
                threading.Thread(target=loop, args=[stop], daemon=True).start()
        while not stop.is_set():
            self._changed.clear()
            try:
                if not self._turn():
                    self._changed.wait(_IDLE_SECONDS)
            except Exception as error:
                if not (self.waiting and str(self.waiting) == one_line(error, 500)):
                    log.error("%s: %s", self.stream, error, exc_info=not isinstance(error, XchainError))
                self._wait(Waiting(one_line(error, 500)), stuck=True)
                self.replica.close()
                stop.wait(settings.SYNC.retry_seconds)
        self.replica.close()

    def replicate(self) -> Mark | None:
        """Reach the sources' tip, and return it."""
        self._warn()
        self._once, moved_at = True, time.monotonic()
        try:
            while True:
                if self._turn():
                    moved_at = time.monotonic()
                elif self.halt:
                    raise XchainError(describe_halt(self.stream, self.halt))
                elif not self.waiting or self.waiting.harmless:
                    return self.tip
                elif self._hopeless() or time.monotonic() - moved_at > _GIVE_UP * settings.SYNC.confirm_seconds:
                    causes = [f"{source}: {source.error}" for source in self.sources if source.error]
                    raise XchainError(f"{self.stream} is not up to date: {'; '.join(causes) or self.waiting}")
                else:
                    time.sleep(min(settings.SYNC.confirm_seconds / 4, 1))
                    for source in self.sources:
                        source.doubted = True
        finally:
            self.replica.close()

    def _hopeless(self) -> bool:
        tries = [s for s in self._panel.active if not isinstance(s.error, Refused) and s.failures < 4]
        return len(tries) < self._panel.quorum

    def _warn(self) -> None:
        if self._panel.quorum == 1:
            log.warning("SECURITY: %s trusts a single source, which could make up a whole consistent chain. "
                        "List independent ones in SYNC_SOURCES", self.stream)  # fmt: skip
        for name in self._checks_off():
            log.warning("SECURITY: %s is followed with %s=false", self.stream, name)

    def _checks_off(self) -> list[str]:
        checks = {"VERIFY_RECOMPUTE": settings.SYNC.recompute, "VERIFY_STATE_HASH": settings.SYNC.check_state}
        return [name for name, on in checks.items() if not on]

    def _turn(self) -> bool:
        """True if there may be more to do at once."""
        self._turned_at = time.monotonic()
        try:
            more = self._step()
        except Waiting as reason:
            self._wait(reason)
        except Moved as reason:
            if self._once:
                self._wait(Waiting(str(reason)))
        except Halt as halt:
            self.replica.halt(halt.divergence, [str(source) for source in halt.sources])
            return True
        else:
            self.waiting, self._waiting_since = None, float("inf")
            return more
        return False

    def _wait(self, reason: Waiting, *, stuck: bool = False) -> None:
        self.waiting = reason
        now = time.monotonic() - stuck * settings.SYNC.confirm_seconds
        self._waiting_since = float("inf") if reason.harmless else min(self._waiting_since, now)

    def _step(self) -> bool:
        self.replica.open([source.peer for source in self.sources])
        tip, recorded, halt = self.replica.state()
        self._notice(tip, halt)
        for source in self.sources:
            source.absorb(None if halt else tip)
        if halt:
            return False
        primary = next((source for source in self.sources if source.peer.url == recorded), None)
        self._check_sources(tip)
        if tip and (keep := self._panel.rollback_target(primary, tip.height)) is not None:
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
            self._upkeep.restart(fresh=False)
        if tip != self.tip or (self.halt and not halt):
            self._start_over()
        self.tip, self.halt = tip, halt

    def _start_over(self) -> None:
        self._suspect, self._passed_since = None, float("inf")
        self._advancing.reset()
        self._panel.calm()
        for source in self.sources:
            source.reset()

    def _check_sources(self, tip: Mark | None) -> None:
        height = tip.height if tip else -1
        self._advancing.hear_latecomers()
        for source in self._panel.active:
            source.check_by_events(height)
            source.forget(height)
        if doubted := [source for source in self._panel.active if source.doubted and source.available]:
            own = self.replica.marks(height - settings.SYNC.rollback_depth, height)
            enough = self._panel.quorum - sum(source.known for source in self.sources)
            for source, (head, fork) in gather(doubted, lambda s: s.compare(own), enough).items():
                source.settle(head, fork, height)
                if fork is not None and self._suspect and self._suspect[0] is source:
                    self._suspect = None  # that explains it

    def _roll_back(self, tip: Mark, keep: int) -> bool:
        if tip.height - keep > settings.SYNC.rollback_depth and self.replica.marks(
            keep, tip.height - settings.SYNC.rollback_depth
        ):
            text = f"a reorg is more than {settings.SYNC.rollback_depth} blocks deep (MAX_ROLLBACK_DEPTH)"
            raise Halt(Divergence("max-rollback-depth-exceeded", keep + 1, text), self._panel.active)
        try:
            with self.replica.changing(tip) as draft:
                draft.roll_back(keep)
        except Refused as error:
            raise Halt(Divergence("reorg-rollback-failed", keep + 1, str(error)), []) from None
        log.info("%s: reorg; rolled back from block %d to %d", self.stream, tip.height, keep)
        self.tip, self._suspect = self.replica.state().tip, None
        self._advancing.reset()
        self._panel.calm()
        self._upkeep.changed()
        for source in self.sources:
            source.rolled_back(keep)
        return True

    def _candidates(self, lowest: int) -> list[Source]:
        """The sources that could give the rows, the best first."""
        ready = [s for s in self.sources if s.known and s.available and s.height is not None and s.height >= lowest]
        extended = sum(source.peer.extended for source in ready) >= self._panel.quorum > 1
        return sorted(ready, key=lambda s: (extended and not s.peer.extended, s.failures, s is not self._preferred))

    def _bootstrap(self, tip: Mark | None) -> bool:
        if self._panel.reached() is None:
            empty = [source for source in self.sources if source.known and source.height is None]
            if not tip and len(empty) >= self._panel.quorum:
                if not self._schema_copied and empty[0].available:
                    with self._relying_on(empty[0], proven=True):
                        self.replica.copy_schema(empty[0].peer)
                        self._schema_copied = True
                raise Waiting("the sources have no blocks yet", harmless=True)
            raise Waiting(self._lack_of_quorum("a bootstrap"))
        # Not from a fork, which would be a rollback on one source's word.
        if not (ready := [s for s in self._candidates(tip.height if tip else 0) if s.fork is None]):
            raise Waiting(self._lack_of_quorum("a bootstrap"))
        self.waiting, self._waiting_since = None, float("inf")
        with self._relying_on(primary := ready[0], proven=True):
            compared = bootstrap(self.replica, self._panel, primary, self._wait)
            self._rebuild, self._outvoted, self._preferred = False, False, None
            self._upkeep.restart(fresh=True, compared=compared)
            primary.succeeded()
        return True

    def _passed_by(self, primary: Source, tip: Mark) -> bool:
        """Changing the source may cost a bootstrap, so a short outage does not."""
        if sum(source.offers(tip.height) for source in self.sources if source is not primary) < self._panel.quorum:
            self._passed_since = float("inf")
            return False
        self._passed_since = min(self._passed_since, time.monotonic())
        return (
            self._once and bool(primary.error)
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
            self._advancing.reset()
            self._upkeep.restart(fresh=False)
        return True

    def _advance(self, primary: Source, tip: Mark) -> bool:
        offering = [source for source in (primary, *self._panel.others(primary)) if source.offers(tip.height)]
        if primary in offering and primary.available and len(offering) >= self._panel.quorum:
            if self._panel.quorum > 1 and (self._panel.reached() or 0) - tip.height > _VOTED_CATCH_UP:
                self._rebuild, self._preferred = True, primary
                return True
            self._advancing.step(primary, tip)
            self.tip = self.replica.state().tip
            self._suspect, self._schema_copied, self._passed_since = None, False, float("inf")
            primary.succeeded()
            self._upkeep.changed()
            if not self._once and self.tip and primary.height == self.tip.height:
                self._upkeep.step(primary, self.tip)
            return True
        if primary.known and primary.fork is None and primary.height == tip.height and primary.available:
            if self._suspect and self._suspect[0] is primary and isinstance(self._suspect[1], Divergence):
                raise self._suspect[1]  # the block that failed is not to be had again
            (self._upkeep.finish if self._once else self._upkeep.step)(primary, tip)
        self._panel.review(primary, tip.height, self._lack_of_quorum(f"block {tip.height + 1}"))
        return False

    def _lack_of_quorum(self, subject: str) -> str:
        causes = "".join(f"; {source}: {source.error}" for source in self._panel.active if source.error)
        return f"waiting for {'a quorum' if self._panel.quorum > 1 else 'the source'} on {subject}{causes}"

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
                self._panel.convict(source, error)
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

    def _send_heartbeats(self, source: Source, stop: threading.Event) -> None:
        sent, sent_at = None, -float("inf")
        while not stop.wait(_IDLE_SECONDS):
            pause = _QUIET_HEARTBEAT_SECONDS if (tip := self.tip) == sent else _HEARTBEAT_SECONDS
            if tip and source.heard_at and time.monotonic() - sent_at >= pause:
                sent, sent_at = tip, time.monotonic()
                source.listener.report(tip.height)
                body = {
                    "validator_id": settings.SYNC.validator_id,
                    "applied_height": tip.height,
                    "applied_block_time": tip.time,
                }
                source.peer.post(source.peer.path("validator-heartbeat"), body)

    def health(self) -> Json:
        stuck = time.monotonic() - self._waiting_since >= settings.SYNC.confirm_seconds
        stuck |= bool(self.tip) and time.monotonic() - self._turned_at > settings.SYNC.stale_seconds
        return {"halted": bool(self.halt), "stuck": stuck, "waiting": self.waiting and str(self.waiting)}

    def _highest(self) -> int | None:
        return max((source.height for source in self._panel.active if source.height is not None), default=None)

    def lag(self, tip: Mark | None) -> int | None:
        return max(highest - tip.height, 0) if tip and (highest := self._highest()) is not None else None

    def status(self) -> Json:
        tip, recorded, halt = self.replica.stored_state()
        panel, upkeep = self._panel, self._upkeep
        heard = max((source.heard_at for source in self.sources if source.heard_at), default=None)
        unsure = self.replica.uncovered(voted=panel.quorum > 1, exact=upkeep.compared and self._advancing.exact)
        return (
            mark_fields(tip, self.replica.hash_names)
            | self.health()
            | ({"halt": halt} if halt else {})
            | {
                "source_height": self._highest(),
                "lag_blocks": self.lag(tip),
                "source_height_stale": heard and time.monotonic() - heard > settings.SYNC.stale_seconds,
                "halted": bool(halt),
                "truncated": False,
                "bootstrap_base": None,
                "source_quorum": panel.quorum,
                "sources_configured": len(self.sources),
                "sources_active": len(panel.active),
                "sources_agreeing": panel.agreeing,
                "sources_evicted": [str(source) for source in self.sources if source.evicted],
                "sources": [source.describe() for source in self.sources],
                "rows_from": recorded and redact(recorded),
                "trust": "quorum" if panel.quorum > 1 else "single-source",
                "rests_on_one_source": [f"what {name} would check" for name in self._checks_off()] + unsure,
                "audited_at": upkeep.audited_at,
                "audit_problem": upkeep.problem,
            }
        )


def describe_halt(stream: object, halt: Json) -> str:
    return (
        f"{stream} is halted at block {halt['blockIndex']}: {one_line(halt['reason'])} "
        f"{one_line(halt['mismatches'], 600)}. "
        f"Remove the cause, then run `xchain halt clear --stream {stream}`"
    )
