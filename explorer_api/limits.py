"""What one client, and one query, may cost."""

import ipaddress
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from django.core.cache.backends.locmem import LocMemCache
from django.db import OperationalError, connection
from django.http import HttpRequest
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from explorer_api import cache
from xchain.core.access import client_address, is_loopback
from xchain.core.database import is_sqlite, snapshot

_WINDOW = 60  # seconds
_CANCELLED = "57014"  # PostgreSQL's code for a statement that ran out of time

_own_counts = LocMemCache("throttle", {"OPTIONS": {"MAX_ENTRIES": 100_000}})


class TooCostly(APIException):
    status_code, default_code = 400, "too_costly"


def overdrawn(name: str, most: int, seconds: int) -> int:
    """Counts one use in a fixed window, among all servers that share the cache. Gives the seconds to wait, or 0."""
    window, passed = divmod(int(time.time()), seconds)
    key = f"rate:{name.encode().hex()}:{window}"
    if (used := cache.count(key, seconds + 1)) is None:
        _own_counts.add(key, 0, seconds + 1)
        used = _own_counts.incr(key)
    return seconds - passed if used > most else 0


def wait_for(request: HttpRequest | Request) -> int:
    """Counts the request against its client's rate."""
    address = client_address(request.META.get("REMOTE_ADDR", ""), request.headers.get("x-forwarded-for", ""))
    if not settings.API_RATE or (is_loopback(address) and not settings.API_RATE_ON_LOOPBACK):
        return 0
    if ":" in address and "." not in address:
        with suppress(ValueError):  # one subscriber has a whole IPv6 network
            address = str(ipaddress.ip_network(f"{address}/64", strict=False))
    return overdrawn(
        f"user {request.user.pk}" if request.user.is_authenticated else address, settings.API_RATE, _WINDOW
    )


class ClientThrottle(BaseThrottle):
    def allow_request(self, request: Request, view: Any) -> bool:
        self._seconds = wait_for(request)
        return not self._seconds

    def wait(self) -> int:
        return self._seconds


@contextmanager
def reading() -> Iterator[None]:
    """One consistent state, in which a query that takes too long raises TooCostly."""
    seconds = settings.API_QUERY_SECONDS
    with snapshot():
        try:
            with _sqlite_deadline(seconds) if is_sqlite() else _postgres_deadline(seconds):
                yield
        except OperationalError as error:
            if str(error) != "interrupted" and getattr(error.__cause__, "sqlstate", None) != _CANCELLED:
                raise
            raise TooCostly(
                f"This would take the database over {seconds:g} s. Ask for fewer blocks, or add an address or a topic."
            ) from None


@contextmanager
def _postgres_deadline(seconds: float) -> Iterator[None]:
    with connection.cursor() as cursor:
        # Each takes longer to start than a page takes to read.
        unfit = ("jit = off", "max_parallel_workers_per_gather = 0")
        limit = f"statement_timeout = {max(int(1000 * seconds), 1)}"
        cursor.execute("; ".join(f"SET LOCAL {setting}" for setting in (limit, *unfit)))
    yield


@contextmanager
def _sqlite_deadline(seconds: float) -> Iterator[None]:
    deadline = time.monotonic() + seconds

    def restart(execute: Any, *arguments: Any) -> Any:
        nonlocal deadline
        deadline = time.monotonic() + seconds
        return execute(*arguments)

    connection.connection.set_progress_handler(lambda: time.monotonic() > deadline, 50_000)
    try:
        with connection.execute_wrapper(restart):
            yield
    finally:
        connection.connection.set_progress_handler(None, 0)
