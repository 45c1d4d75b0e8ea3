"""Locks and transactions, which SQLite and PostgreSQL spell differently."""

import fcntl
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from django.db import connection, transaction
from filelock import BaseFileLock, FileLock

_guard: ContextVar[Callable[[], None] | None] = ContextVar("guard", default=None)


def is_sqlite() -> bool:
    return connection.vendor == "sqlite"


def name() -> str:
    return str(connection.settings_dict["NAME"])


def file_lock(what: str) -> BaseFileLock:
    return FileLock(f"{name()}.{what}.lock")


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Hold a lock among all processes that use this database. It ends with its process."""
    if is_sqlite():
        with Path(file_lock(name).lock_file).open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # FileLock polls, which costs each waiter a tenth of a core
            yield
        return
    key = lock_key(name)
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
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [lock_key(name)])


def lock_key(name: str) -> int:
    return zlib.crc32(f"xchain {name}".encode())


def release() -> None:
    """Hand this thread's connection back to the pool, before a wait."""
    if connection.settings_dict["OPTIONS"].get("pool"):
        connection.close()


@contextmanager
def writing(*, bulk: bool = False) -> Iterator[None]:
    """A write transaction. On SQLite, which has one writer, others wait for at most one `bulk` transaction."""
    outermost = not connection.in_atomic_block
    with ExitStack() as held:
        with ExitStack() as turn:
            if is_sqlite() and outermost:  # else it is the writer, and others wait with the locks
                if bulk:
                    held.enter_context(exclusive("bulk"))
                turn.enter_context(exclusive("turn"))
            held.enter_context(transaction.atomic())
        yield
        if outermost and (guard := _guard.get()):
            guard()


@contextmanager
def guarded(guard: Callable[[], None]) -> Iterator[None]:
    """`guard` is the last step of every `writing` in this thread, and refuses it by raising."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


def statement() -> AbstractContextManager[None]:
    """For writes that need no transaction. On PostgreSQL, a process that hangs between them then holds no lock."""
    return writing() if is_sqlite() else nullcontext()


@contextmanager
def snapshot() -> Iterator[None]:
    """Read one consistent state, without holding up writers."""
    with connection.cursor() as cursor:
        cursor.execute("BEGIN DEFERRED" if is_sqlite() else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


class Session:
    """A PostgreSQL session outside the pool and any transaction. It opens when used, and again after a failure."""

    def __init__(self, setup: str = "") -> None:
        self._setup = setup
        self._link: Any = None

    def value(self, query: str, values: Any = None) -> Any:
        """The first column of the first row, or None."""
        with self._opened() as link:
            return (link.execute(query, values).fetchone() or [None])[0]

    def notices(self, channel: str) -> Iterator[str]:
        with self._opened() as link:
            link.execute(f"LISTEN {connection.ops.quote_name(channel)}")
            yield from (notice.payload for notice in link.notifies())

    def close(self) -> None:
        if link := self._link:
            self._link = None
            link.close()

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with connection.wrap_database_errors:
                if not self._link:
                    self._link = connection.Database.connect(**connection.get_connection_params(), autocommit=True)  # type: ignore[attr-defined]
                    self._link.execute(self._setup)
                yield self._link
        except BaseException:
            self.close()
            raise
