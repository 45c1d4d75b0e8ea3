"""Locks and transactions, which SQLite and PostgreSQL spell differently."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import connection, transaction
from filelock import FileLock


def is_sqlite() -> bool:
    return connection.vendor == "sqlite"


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Hold a lock among all processes that use this database. It ends with its process."""
    if is_sqlite():
        with FileLock(f"{connection.settings_dict['NAME']}.{name}.lock").acquire(poll_interval=0.002):
            yield
        return
    key = _lock_key(name)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [key])
        try:
            yield
        finally:
            cursor.execute("SELECT pg_advisory_unlock(%s)", [key])


def lock_until_commit(name: str) -> None:
    """Inside `writing`. On SQLite that is exclusive already."""
    if not is_sqlite():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_lock_key(name)])


def _lock_key(name: str) -> int:
    return zlib.crc32(f"xchain {name}".encode())


def release() -> None:
    """Hand this thread's connection back to the pool, before a wait."""
    if connection.settings_dict["OPTIONS"].get("pool"):
        connection.close()


@contextmanager
def writing(*, bulk: bool = False) -> Iterator[None]:
    """A write transaction. On SQLite, which has one writer, others wait for at most one `bulk` transaction."""
    with ExitStack() as held:
        with ExitStack() as turn:
            if is_sqlite() and not connection.in_atomic_block:  # else it is the writer, and others wait with the locks
                if bulk:
                    held.enter_context(exclusive("bulk"))
                turn.enter_context(exclusive("turn"))
            held.enter_context(transaction.atomic())
        yield


@contextmanager
def snapshot() -> Iterator[None]:
    """Read one consistent state, without holding up writers."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED" if is_sqlite() else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")
