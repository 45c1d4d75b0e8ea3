"""Fans a chain's feed out. While it has subscribers, one thread reads for all of them."""

import asyncio
import copy
import logging
import threading

from django.db import connection

from explorer_api.feed_reader import Reader, Subscription
from indexer.models import Chain
from xchain.core import database, threads, wakeups
from xchain.core.complaints import Complaint
from xchain.core.database import snapshot
from xchain.core.sockets import Link

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25  # a wake-up from another process needs Redis, and may be lost
_REST_SECONDS = 0.02  # between steps, since every stage's commit is a wake-up too

_feeds: dict[int, "_Feed"] = {}  # by the chain's ordinal


def join(chain: Chain, link: Link, subscription: Subscription) -> None:
    """On the event loop, as is `leave`."""
    if chain.pk not in _feeds:
        _feeds[chain.pk] = _Feed(chain)
    _feeds[chain.pk].waiting[link] = subscription
    _feeds[chain.pk].news.set()


def leave(chain: Chain, link: Link) -> None:
    feed = _feeds[chain.pk]
    feed.waiting.pop(link, None)
    feed.members.pop(link, None)
    if not (feed.waiting or feed.members):
        _feeds.pop(chain.pk).over.set()


class _Feed:
    def __init__(self, chain: Chain) -> None:
        self._chain, self._loop = chain, asyncio.get_running_loop()
        self.waiting: dict[Link, Subscription] = {}  # for the end of a step, where their feed begins
        self.members: dict[Link, Subscription] = {}
        self.news, self.over = threading.Event(), threading.Event()
        threads.start(self._follow)

    def _follow(self) -> None:
        complaint, reader, wanted = Complaint(log, f"{self._chain}: the feed stands still"), None, set[Subscription]()
        with wakeups.hearing(self.news.set):
            while not self.over.is_set():
                self.news.clear()
                with complaint.catching():
                    with snapshot():
                        chain = Chain.objects.get(pk=self._chain.pk)
                        ahead = copy.copy(reader) or Reader(chain)  # so that a step that fails passes nothing over
                        writes = ahead.step(chain, wanted)
                    reader = ahead
                    delivery = self._deliver(writes, reader.greeting())
                    wanted = asyncio.run_coroutine_threadsafe(delivery, self._loop).result()
                    if reader.behind:
                        continue
                database.release()
                self.news.wait(_POLL_SECONDS)
                self.over.wait(_REST_SECONDS)
        connection.close()

    async def _deliver(self, writes: dict[Subscription, list[bytes]], greeting: list[bytes]) -> set[Subscription]:
        """Returns what the next step is to read for."""
        for link, subscription in list(self.members.items()):
            if own := writes[subscription]:
                link.send([own])
        for link in list(self.waiting):
            self.members[link] = self.waiting.pop(link)
            link.send([greeting])
        return set(self.members.values())
