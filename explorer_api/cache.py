"""The shared cache. While it is away, everything is a miss."""

import logging
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from django.core.cache import cache

from indexer.models import Chain
from xchain.core.breaker import Breaker
from xchain.core.complaints import Complaint

FINAL_SECONDS = 600


_breaker = Breaker(failures=2, open_seconds=10)
_complaint = Complaint(logging.getLogger(__name__), "the cache does not answer, and the API goes on without it")


def key(chain: Chain, *parts: object) -> str:
    """Every removal of blocks raises the generation, so nothing from before one is found again."""
    named = (chain.chain_id, chain.genesis_hash, chain.generation, parts)
    return f"api:{blake2b(repr(named).encode(), digest_size=16).hexdigest()}"


def is_final(chain: Chain, number: int) -> bool:
    return chain.head is not None and number <= chain.head - chain.deepest_reorg


def get(key: str) -> Any:
    return _attempt(lambda: cache.get(key))


def put(key: str, value: object, seconds: float) -> None:
    _attempt(lambda: cache.set(key, value, seconds))


def count(key: str, seconds: int) -> int | None:
    """Adds one. None if the cache is away."""

    def add() -> int:
        try:
            return cache.incr(key)
        except ValueError:
            return 1 if cache.add(key, 1, seconds) else cache.incr(key)

    return _attempt(add)  # type: ignore[no-any-return]


def _attempt(action: Callable[[], Any]) -> Any:
    if _breaker.state == "open":
        return None
    try:
        result = action()
    except Exception as error:  # each backend has its own
        _breaker.failed()
        _complaint.make(type(error).__name__)
        return None
    _breaker.succeeded()
    _complaint.clear()
    return result
