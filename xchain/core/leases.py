"""Locks that make one process the leader. They end when it dies and, on PostgreSQL, when it hangs."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from django.db import Error
from filelock import Timeout

from xchain.core import database

_IDLE_SECONDS = 4  # then PostgreSQL ends the session, and its locks with it


class Leases:
    """One session holds them all. Someone must call `renew` every second."""

    def __init__(self) -> None:
        self._session = database.Session(f"SET idle_session_timeout = '{_IDLE_SECONDS}s'")
        self._lost: set[threading.Event] = set()
        self._turn = threading.RLock()

    @contextmanager
    def taking(self, name: str) -> Iterator[threading.Event | None]:
        """None if another process has it. Else an event, which is set when the lease is lost."""
        lost = threading.Event()
        with ExitStack() as held:
            if database.is_sqlite():
                try:
                    held.enter_context(database.file_lock(name).acquire(blocking=False))
                    won = True
                except Timeout:
                    won = False
            else:
                with self._turn:
                    if won := self._ask("SELECT pg_try_advisory_lock(%s)", database.lock_key(name)):
                        self._lost.add(lost)
                        held.callback(self._give_up, name, lost)
            yield lost if won else None

    def renew(self) -> None:
        with self._turn, suppress(Error):
            if self._lost:
                self._ask("SELECT true")

    def close(self) -> None:
        with self._turn:
            self._session.close()
            while self._lost:
                self._lost.pop().set()

    def _give_up(self, name: str, lost: threading.Event) -> None:
        with self._turn, suppress(Error):
            if lost in self._lost:
                self._lost.remove(lost)
                self._ask("SELECT pg_advisory_unlock(%s)", database.lock_key(name))

    def _ask(self, query: str, *values: object) -> bool:
        try:
            return bool(self._session.value(query, values))
        except Error:
            self.close()
            raise
