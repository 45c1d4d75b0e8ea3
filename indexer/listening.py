"""Starts and stops the threads that follow chains."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from django.db import connection

from indexer.access import Access
from indexer.follower import Follower
from indexer.node.errors import WrongChain
from indexer.node.heads import HeadListener
from xchain.core import workers
from xchain.core.database import writing

_GRACE_SECONDS = 2  # for steps under way; one that takes longer is cut off, which loses nothing


@contextmanager
def listening(accesses: Sequence[Access], ws_urls: Sequence[str], count: int | None = None) -> Iterator[None]:
    """`ws_urls` are new ones: each is remembered for the chain that it turns out to serve."""
    stop = threading.Event()
    followers = {access.chain.chain_id: Follower(access, stop, count, len(accesses) == 1) for access in accesses}
    found: dict[int, list[str]] = {}

    def waker_for(url: str, chain_id: int) -> Callable[[], None]:
        if not (follower := followers.get(chain_id)):
            raise WrongChain(f"it serves chain {chain_id}, which is not followed")
        if url in ws_urls and url not in found.setdefault(chain_id, []):
            found[chain_id].append(url)
            follower.chain.ws_urls = found[chain_id]
            with writing():
                follower.chain.save(update_fields=["ws_urls"])
            connection.close()
        return follower.wake

    def start(loop: Callable[[], None]) -> threading.Thread:
        (thread := threading.Thread(target=loop, daemon=True)).start()
        return thread

    threads = [start(loop) for follower in followers.values() for loop in follower.loops]
    for url in dict.fromkeys(ws_urls or [url for access in accesses for url in access.chain.ws_urls]):
        start(partial(HeadListener(url, partial(waker_for, url)).run, stop))
    try:
        yield
    finally:
        stop.set()
        workers.stop_all()
        for follower in followers.values():
            follower.wake_all()
        deadline = time.monotonic() + _GRACE_SECONDS
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        workers.stop_all()  # any that a thread started meanwhile
