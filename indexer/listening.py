"""Starts the threads that follow chains."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from django.db import connection

from indexer.access import Access
from indexer.follower import Follower
from indexer.node.errors import WrongChain
from indexer.node.heads import HeadListener
from xchain.core.database import writing


def listen(
    accesses: Sequence[Access], ws_urls: Sequence[str], stop: threading.Event, workers: int | None = None
) -> list[threading.Thread]:
    """`ws_urls` are new ones: each is remembered for the chain that it turns out to serve."""
    followers = {access.chain.chain_id: Follower(access, stop, workers) for access in accesses}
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

    loops: list[Callable[[], Any]] = []
    for follower in followers.values():
        loops += [follower.follow_head, follower.fill_history]
    for url in dict.fromkeys(ws_urls or [url for access in accesses for url in access.chain.ws_urls]):
        loops.append(partial(HeadListener(url, partial(waker_for, url)).run, stop))
    threads = [threading.Thread(target=loop, daemon=True) for loop in loops]
    for thread in threads:
        thread.start()
    return threads
