"""One process at a time follows a chain. The others stand by."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress

from django.db import Error, connection
from django.db.models import F, QuerySet

from indexer.access import Access
from indexer.follower import Follower
from indexer.models import Chain
from xchain.core import database, installation, threads
from xchain.core.complaints import Complaint
from xchain.core.leases import Leases

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5


def _depose(chain: Chain, **changes: object) -> int:
    """Waits for the writes of the old term that have passed its fence. No other write of that term can commit."""
    with database.writing():
        term = Chain.objects.select_for_update().values_list("term", flat=True).get(pk=chain.pk) + 1
        Chain.objects.filter(pk=chain.pk).update(term=term, **changes)
    return term


def restart(chain: Chain) -> None:
    """Have it followed afresh, with its stored options. Parked blocks are then tried at once."""
    _depose(chain)


def set_paused(chain: Chain, paused: bool) -> None:
    _depose(chain, paused=paused, leader="")


class Candidate:
    def __init__(
        self, chain: Chain, reach: Callable[[Chain], Access | None], leases: Leases, stop: threading.Event,
        follow: Callable[[Access, threading.Event], Follower],
    ) -> None:  # fmt: skip
        self.chain, self._reach, self._leases, self._stop, self._follow = chain, reach, leases, stop, follow
        self._follower: Follower | None = None

    def wake(self) -> None:
        if follower := self._follower:
            follower.wake()

    def run(self) -> None:
        complaint, standing_by = Complaint(log, f"{self.chain} cannot be followed"), False
        while not self._stop.is_set():
            with complaint.catching():
                if not (chain := self._row().get()).paused and self._reach(chain):
                    with self._leases.taking(f"leader-{self.chain.pk}") as lost:
                        if lost:
                            self._lead(lost)
                        elif not standing_by:
                            log.info("%s: another process follows it; standing by", self.chain)
                        standing_by = not lost
            connection.close()
            self._stop.wait(_LOOK_SECONDS)

    def _row(self) -> QuerySet[Chain]:
        return Chain.objects.filter(pk=self.chain.pk)

    def _lead(self, lost: threading.Event) -> None:
        term = _depose(self.chain, leader=installation.process())
        over, loops = threading.Event(), []
        try:
            self._leases.renew()  # this process may have hung since it won
            chain = self._row().get()
            chain.mandate = term
            if lost.is_set() or chain.paused or not (access := self._reach(chain)):
                return
            log.info("%s: following its head", chain)
            self._follower = self._follow(access, over)
            loops = list(map(threads.start, self._follower.loops))
            while not (over.is_set() or lost.is_set()) and self._row().filter(term=term).exists():
                database.release()
                if self._stop.wait(_LOOK_SECONDS):
                    return
            log.info("%s: no longer following its head", chain)
        finally:
            over.set()
            if self._follower:
                self._follower.wake_all()
            threads.join(loops)
            with suppress(Error, OSError), database.writing():
                self._row().filter(term=term).update(term=F("term") + 1, leader="")
