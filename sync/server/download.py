"""Streams a document as gzip. A thread reads and compresses, and waits whenever the receiver does."""

import asyncio
import logging
import queue
import threading
from collections import Counter
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from django.conf import settings
from isal import isal_zlib

from sync import documents
from sync.dataset import Streamed
from sync.records import Document
from xchain.core import threads
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

totals: Counter[str] = Counter(snapshots_served=0, snapshots_rejected=0)
_GZIP = 31
_CHUNK_BYTES = 2**18


class Busy(Exception):
    pass


class Download:
    def __init__(self, dataset: Streamed, make: Callable[[Any], Document | None]) -> None:
        self._headers: Future[dict[str, str] | None] = Future()
        self._chunks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._room = threading.Semaphore(4)  # chunks ahead of the receiver
        self._wake: Callable[[], object] = lambda: None
        self._abandoned = False
        threads.start(lambda: self._produce(dataset, make))

    def headers(self) -> dict[str, str] | None:
        """None if there is no such document."""
        return self._headers.result()

    def _produce(self, dataset: Streamed, make: Callable[[Any], Document | None]) -> None:
        last = b""
        try:
            with dataset.snapshot_slot() as free:
                if not free:
                    totals["snapshots_rejected"] += 1
                    raise Busy
                with dataset.reading() as reading:
                    if document := make(reading):
                        self._headers.set_result(document.headers)
                        last = self._compress(document)
            if not document:
                self._headers.set_result(None)
        except Exception as error:
            if not self._headers.done():
                self._headers.set_exception(error)
            elif not self._abandoned:  # without gzip's trailer, the receiver knows that it failed
                log.error(
                    "%s: a snapshot failed: %s", dataset.stream, error, exc_info=not isinstance(error, XchainError)
                )
        for chunk in (last, b""):  # after the slot is free, which the receiver may want again at once
            self._hand_over(chunk)

    def _compress(self, document: Document) -> bytes:
        packer = isal_zlib.compressobj(1, wbits=_GZIP)
        for piece in documents.write(document):
            chunk = packer.compress(piece)
            for at in range(0, len(chunk), _CHUNK_BYTES):
                if not self._room.acquire(timeout=settings.SYNC.download_stall_seconds) or self._abandoned:
                    raise XchainError("the receiver stopped reading")
                self._hand_over(chunk[at : at + _CHUNK_BYTES])
        return packer.flush()

    def _hand_over(self, chunk: bytes) -> None:
        self._chunks.put(chunk)
        with suppress(RuntimeError):  # the loop has closed
            self._wake()

    def close(self) -> None:
        """Django calls this when the response is over, however it ended."""
        self._abandoned = True
        self._room.release()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        loop, arrived = asyncio.get_running_loop(), asyncio.Event()
        self._wake = lambda: loop.call_soon_threadsafe(arrived.set)
        try:
            while True:
                arrived.clear()
                if self._chunks.empty():
                    await arrived.wait()
                elif chunk := self._chunks.get():
                    yield chunk
                    self._room.release()
                else:
                    return
        finally:
            self.close()
