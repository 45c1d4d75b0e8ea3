"""Starts and stops the threads that follow chains."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from django.db import connection

from indexer.access import Access
from indexer.follower import Follower
from indexer.leadership import Candidate
from indexer.models import Chain
from indexer.node.errors import WrongChain
from indexer.node.heads import HeadListener
from xchain.core import threads, workers
from xchain.core.complaints import Complaint
from xchain.core.database import writing
from xchain.core.leases import Leases

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1


class Listener:
    def __init__(
        self, reach: Callable[[Chain], Access | None], ws_urls: Sequence[str], count: int | None, only: Sequence[int]
    ) -> None:
        """`ws_urls` are new ones: each is remembered for the chain that it turns out to serve."""
        self._reach, self._new_urls, self._count, self._only = reach, ws_urls, count, only
        self._stop, self._leases = threading.Event(), Leases()
        self._candidates: dict[int, Candidate] = {}
        self._threads: list[threading.Thread] = []
        self._found: dict[int, list[str]] = {}
        self._heard: set[str] = set()

    @contextmanager
    def following(self, chains: Sequence[Chain]) -> Iterator[None]:
        """Those, and any that another process sets up to be followed."""
        self._add(chains)
        self._hear(self._new_urls or [url for chain in chains for url in chain.ws_urls])
        threads.start(self._watch)
        threads.start(self._renew)
        try:
            yield
        finally:
            self._stop.set()
            workers.stop_all()
            threads.join(self._threads, 2 * threads.GRACE_SECONDS)
            workers.stop_all()  # any that a thread started meanwhile

    def _add(self, chains: Sequence[Chain]) -> None:
        new = {c.chain_id: Candidate(c, self._reach, self._leases, self._stop, self._follow) for c in chains}
        self._candidates |= new
        self._threads += [threads.start(candidate.run) for candidate in new.values()]

    def _follow(self, access: Access, over: threading.Event) -> Follower:
        return Follower(access, over, self._count, alone=len(self._candidates) == 1)

    def _watch(self) -> None:
        complaint = Complaint(log, "new chains are not noticed")
        while not self._stop.wait(_ROUND_SECONDS):
            with complaint.catching():
                for chain in Chain.objects.exclude(start=None).exclude(chain_id__in=list(self._candidates)):
                    if chain.chain_id in (self._only or [chain.chain_id]) and self._reach(chain):
                        self._add([chain])
                        self._hear(chain.ws_urls)
            connection.close()

    def _renew(self) -> None:
        while not self._stop.wait(_ROUND_SECONDS):
            self._leases.renew()

    def _hear(self, urls: Sequence[str]) -> None:
        for url in set(urls) - self._heard:
            self._heard.add(url)
            threads.start(partial(HeadListener(url, partial(self._waker_for, url)).run, self._stop))

    def _waker_for(self, url: str, chain_id: int) -> Callable[[], None]:
        if not (candidate := self._candidates.get(chain_id)):
            raise WrongChain(f"it serves chain {chain_id}, which is not followed")
        if url in self._new_urls and url not in (found := self._found.setdefault(chain_id, [])):
            found.append(url)
            with writing():
                Chain.objects.filter(pk=candidate.chain.pk).update(ws_urls=found)
            connection.close()
        return candidate.wake
