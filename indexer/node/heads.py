"""Listens for `newHeads`. A notice only wakes the follower, which asks the node itself and polls anyway."""

import asyncio
import logging
import sys
import threading
from collections.abc import Callable

from indexer.evm.traces import RECURSION_LIMIT
from xchain.core import retry
from xchain.core.redaction import redact, scrub

log = logging.getLogger(__name__)


class HeadListener:
    def __init__(self, url: str, waker_for: Callable[[int], Callable[[], None]]) -> None:
        """`waker_for` takes the chain id that the URL reports, and raises if that is not one to follow."""
        self._url, self._waker_for = url, waker_for
        self._failures = 0

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                asyncio.run(self._listen(stop))
                cause = "the node closed it"
            except Exception as error:  # web3 and websockets raise many unrelated kinds
                cause = scrub(str(error.__context__ or error) or type(error).__name__, self._url)
            if not stop.is_set():
                self._failures += 1
                wait = retry.delay(self._failures)
                log.warning(
                    "newHeads at %s: %s; polling, and connecting again in %.1f s", redact(self._url), cause, wait
                )
                stop.wait(wait)

    async def _listen(self, stop: threading.Event) -> None:
        from web3 import AsyncWeb3, WebSocketProvider  # slow to import, and needed with --ws alone

        sys.setrecursionlimit(
            RECURSION_LIMIT
        )  # the import raises it so far that deeply nested JSON would crash the process
        provider = WebSocketProvider(
            self._url, {"ping_interval": 15, "ping_timeout": 15}, use_text_frames=True, max_connection_retries=1
        )
        async with AsyncWeb3(provider) as web3:
            wake = await asyncio.to_thread(self._waker_for, await web3.eth.chain_id)
            await web3.eth.subscribe("newHeads")
            log.info("newHeads at %s: subscribed", redact(self._url))
            wake()
            async for _ in web3.socket.process_subscriptions():
                if stop.is_set():
                    return
                self._failures = 0
                wake()
