"""Asks several sources at once, and lets one that fails rest."""

import logging
import time
from collections.abc import Callable, Iterable
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from django.conf import settings

from sync.client.peer import Peer
from sync.errors import Divergence, Moved, Refused, Unreachable
from xchain.core import threads
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

T = TypeVar("T")


class Contact:
    def __init__(self, peer: Peer) -> None:
        self.peer, self.busy = peer, False
        self.error: XchainError | None = None
        self.failures = 0
        self._rest_until = 0.0

    def __str__(self) -> str:
        return self.peer.label

    @property
    def available(self) -> bool:
        return not self.busy and time.monotonic() >= self._rest_until

    def failed(self, error: XchainError) -> None:
        if str(error) != str(self.error):
            log.warning("%s: source %s: %s", self.peer.stream, self, error)
        self.error, self.failures = error, self.failures + 1
        first = settings.SYNC.retry_seconds if isinstance(error, Refused) else min(settings.SYNC.retry_seconds, 0.25)
        pause = min(first * 2 ** min(self.failures - 1, 20), settings.SYNC.longest_retry_seconds)
        self._rest_until = time.monotonic() + max(pause, getattr(error, "retry_after", 0))

    def succeeded(self) -> None:
        self.error, self.failures = None, 0

    def came_back(self) -> None:
        if isinstance(self.error, Unreachable) and not self.error.retry_after:
            self._rest_until = 0


C = TypeVar("C", bound=Contact)


def gather(contacts: Iterable[C], ask: Callable[[C], T | None], enough: int) -> dict[C, T]:
    """Once there are enough answers, a slow source is left to finish alone."""
    replies: SimpleQueue[tuple[C, Any]] = SimpleQueue()

    def call(contact: C) -> None:
        try:
            result: Any = ask(contact)
        except Exception as error:
            result = error
        contact.busy = False
        replies.put((contact, result))

    asked = [contact for contact in contacts if contact.available]
    for contact in asked:
        contact.busy = True
        threads.start(partial(call, contact))
    answers: dict[C, T] = {}
    began = time.monotonic()
    for _ in asked:
        patience = max(min(settings.SYNC.confirm_seconds, 1), time.monotonic() - began)
        try:
            contact, result = replies.get(timeout=patience if len(answers) >= enough else None)
        except Empty:
            break
        if isinstance(result, Refused | Unreachable | Divergence | Moved):
            contact.failed(result)
        elif isinstance(result, Exception):
            raise result
        elif result is not None:
            answers[contact] = result
    return answers
