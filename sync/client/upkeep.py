"""Keeps a replica equal to its source in what blocks do not carry, without holding up new blocks."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from django.conf import settings

from sync.client.contacts import gather
from sync.client.panel import Outvoted, Panel, Waiting
from sync.client.source import Source
from sync.dataset import Draft, Replica
from sync.errors import LookupsDiffer, Misfit, Moved, Refused, Unreachable
from sync.records import Claim, Mark, Question, timestamp
from xchain.core.pacing import Pace
from xchain.core.threads import in_background

log = logging.getLogger(__name__)

_UNCONFIRMED = "waiting for a quorum on rows in which the replica differs from its source"
_QUIET_SECONDS = 0.5  # after a block, since more may follow
_TOP_UPS = 6  # at once; one more is earned every four audit periods, which stays within xchain-sync's rate limit


class Upkeep:
    def __init__(self, replica: Replica, panel: Panel, wake: Callable[[], None]) -> None:
        self._replica, self._panel, self._wake = replica, panel, wake
        self._job: tuple[str, float, Future[Any]] | None = None
        self._credit = float(_TOP_UPS)
        self._credit_at = self._changed_at = time.monotonic()
        self._looked_at, self._pace = -1, Pace()
        self.audited_at: str | None = None
        self.compared = False  # all of the rows, with a quorum
        self.restart(fresh=False)

    def restart(self, *, fresh: bool, compared: bool = False) -> None:
        """`fresh` is for a bootstrap, whose rows are the source's already."""
        now = time.monotonic()
        self._job, self.compared = None, compared
        self._differences: Any = None
        self._full_at = now + settings.SYNC.full_audit_seconds if fresh else now
        self._light_at = now + settings.SYNC.audit_seconds if fresh else now
        self._rest_until, self._changed_at, self._stale, self._compare = now, now - _QUIET_SECONDS, not fresh, False
        self.problem: str | None = None
        self._owed = False  # a repair lacked its quorum, and only a full audit shows that nothing is left

    def changed(self) -> None:
        self._stale, self._changed_at = True, time.monotonic()

    def finish(self, primary: Source, tip: Mark) -> None:
        """All that is owed, now."""
        if not primary.peer.extended:
            if self._stale:
                self._top_up(primary, tip)
            return
        if self._differences:  # found before the source last moved
            self._repair(primary, tip)
        if (full := self._owed or time.monotonic() >= self._full_at) or self._stale:
            self._audited(self._replica.audit(primary.peer, full=full), full)
            self._stale = False
        if self._differences:
            self._repair(primary, tip)
        if self._owed:
            raise Waiting(_UNCONFIRMED)
        if self._compare:
            self._judge(primary, *self._ask_all(primary))

    def step(self, primary: Source, tip: Mark) -> None:
        try:
            self._step(primary, tip)
        except (Misfit, LookupsDiffer):
            raise
        except (Refused, Unreachable) as error:  # such as a rate limit, which must not hold up blocks
            if self.problem != str(error):
                log.warning("%s: cannot compare the replica with %s: %s", self._replica.stream, primary, error)
            self.problem = str(error)
            self._rest_until = time.monotonic() + max(settings.SYNC.audit_seconds, getattr(error, "retry_after", 0))

    def _step(self, primary: Source, tip: Mark) -> None:
        now = time.monotonic()
        if self._job:
            self._collect(primary)
        if self._job or now < self._rest_until:
            return
        due = now >= self._light_at or (self._stale and now - self._changed_at >= _QUIET_SECONDS)
        if not primary.peer.extended:
            earned = (now - self._credit_at) / (4 * settings.SYNC.audit_seconds)
            self._credit, self._credit_at = min(self._credit + earned, _TOP_UPS), now
            if due and self._credit >= (1 if self._stale else _TOP_UPS):
                self._credit -= 1
                self._top_up(primary, tip)
        elif self._differences:
            self._repair(primary, tip)
        elif self._compare:
            self._start("compare", partial(self._ask_all, primary))
        elif due:
            full, self._stale = now >= self._full_at, False
            self._start("full" if full else "light", partial(self._replica.audit, primary.peer, full=full))

    def _start(self, kind: str, job: Callable[[], Any]) -> None:
        self._job = kind, time.monotonic(), in_background(job)
        self._job[2].add_done_callback(lambda _: self._wake())

    def _collect(self, primary: Source) -> None:
        assert self._job
        kind, began, future = self._job
        if not future.done():
            return
        self._job = None
        if future.exception():
            self._stale, self._rest_until = True, time.monotonic() + max(1, time.monotonic() - began)
        if kind == "compare":
            self._judge(primary, *future.result())
            return
        self._audited(future.result(), kind == "full")
        if kind == "light" and not self._differences:
            self._rest_until = self._pace.next_at(began)

    def _audited(self, differences: Any, full: bool) -> None:
        now = time.monotonic()
        self._differences, self._light_at = differences, now + settings.SYNC.audit_seconds
        if full:
            self._full_at, self._owed = now + settings.SYNC.full_audit_seconds, False
            self._compare = self._panel.quorum > 1
        if not (differences or self._owed):
            self.audited_at, self.problem = timestamp(), None

    def _again_soon(self) -> None:
        self._full_at = min(self._full_at, time.monotonic() + settings.SYNC.full_audit_seconds / 12)

    def _top_up(self, primary: Source, tip: Mark) -> None:
        began = time.monotonic()
        self._replica.top_up(primary.peer, tip)
        self.problem = None
        self._stale, self._light_at = False, time.monotonic() + settings.SYNC.audit_seconds
        self._rest_until = self._pace.next_at(began)
        # xchain-sync does not announce every fork.
        primary.checked, primary.doubted, self._looked_at = min(primary.checked, self._looked_at), True, tip.height

    def _repair(self, primary: Source, tip: Mark) -> None:
        self._rest_until = time.monotonic() + 1  # if it fails
        if not self._replica.repair(primary.peer, tip, self._differences, partial(self._confirm, primary)):
            self.problem, self._owed = _UNCONFIRMED, True
            self._again_soon()
        self._audited(None, full=False)
        self._rest_until = 0

    def _confirm(self, primary: Source, draft: Draft, question: Question) -> bool:
        panel, needed = self._panel, self._panel.quorum - 1
        if not needed:
            return True
        own, voters = draft.answer(question), [voter for voter in panel.others(primary) if voter.peer.extended]
        if len(voters) < needed:  # xchain-sync cannot confirm a repair, but without one, edited tokens would stay stale
            return not own.fixed and all(voter.known for voter in panel.others(primary))
        claims = gather(voters, lambda voter: self._replica.ask(voter.peer, question), needed)
        with suppress(Waiting):
            panel.vote(primary, own, {v: c for v, c in claims.items() if c.mark == own.mark}, final=True)
            return True
        return False

    def _ask_all(self, primary: Source) -> tuple[Claim | None, dict[Source, Claim]]:
        question, claims = Question(), {}
        asked = {
            v: in_background(self._replica.ask, v.peer, question)
            for v in self._panel.others(primary)
            if v.peer.extended
        }
        own = self._replica.answer(question) if asked else None
        for voter, future in asked.items():
            with suppress(Refused, Unreachable, Moved):
                if own and (claim := future.result()) and claim.mark == own.mark:
                    claims[voter] = claim
        return own, claims

    def _judge(self, primary: Source, own: Claim | None, claims: dict[Source, Claim]) -> None:
        self._compare = False
        try:
            if own:
                self._panel.vote(primary, own, claims, final=True)
                self.compared = True
        except Waiting:
            self._again_soon()
        except Outvoted as verdict:
            verdict.visible = True
            raise
