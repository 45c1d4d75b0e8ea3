"""Holds every process that calls one chain's node, on any machine, to its rate limit."""

import struct
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import Timeout

from xchain.core import database

_MOST_AHEAD_SECONDS = 60  # a booking further ahead was made before the clock was set back

# One statement, so that a process that hangs holds no lock. It returns nothing if the call is early.
_BOOK = f"""
    INSERT INTO xchain_pace AS pace SELECT %(name)s, extract(epoch FROM clock_timestamp()) + %(cost)s
    ON CONFLICT (name) DO UPDATE SET free_at = CASE
        WHEN pace.free_at + %(cost)s - excluded.free_at BETWEEN 0 AND %(lead)s THEN pace.free_at + %(cost)s
        ELSE excluded.free_at END
    WHERE pace.free_at + %(cost)s - excluded.free_at NOT BETWEEN %(lead)s AND {_MOST_AHEAD_SECONDS}
    RETURNING true
"""
_WAIT = "SELECT free_at - extract(epoch FROM clock_timestamp())::float FROM xchain_pace WHERE name = %s"

_sessions: dict[str, database.Session] = {}
_turn = threading.Lock()


class RateLimiter:
    """Spaces requests evenly. The head may run ahead of history, which then waits the longer."""

    def __init__(self, ordinal: int, calls_a_second: int) -> None:
        self._name, self._rate = f"rate-{ordinal}", calls_a_second
        self.largest_batch = max(1, calls_a_second // 10)

    def wait(self, calls: int, *, urgent: bool) -> None:
        lead = self.largest_batch / self._rate if urgent else 0.0
        book = self._book_in_file if database.is_sqlite() else self._book_in_table
        while (early := book(calls / self._rate, lead)) is not None:
            time.sleep(max(early, 0))

    def _book_in_table(self, cost: float, lead: float) -> float | None:
        """On a session of its own, since the caller may be in a transaction."""
        with _turn:
            session = _sessions.setdefault(database.name(), database.Session())
            if session.value(_BOOK, {"name": self._name, "cost": cost, "lead": lead}):
                return None
            return float(session.value(_WAIT, [self._name]) or 0) - lead

    def _book_in_file(self, cost: float, lead: float) -> float | None:
        """SQLite's one writer may be busy for seconds."""
        path, free_at = Path(f"{database.name()}.{self._name}"), 0.0
        with ExitStack() as held:
            with suppress(Timeout):  # a process that hangs may never let go
                held.enter_context(database.file_lock(self._name).acquire(timeout=1, poll_interval=0.001))
            with suppress(FileNotFoundError, struct.error):
                (free_at,) = struct.unpack("d", path.read_bytes())
            ahead = free_at - (now := time.time())
            if lead < ahead <= _MOST_AHEAD_SECONDS:
                return ahead - lead
            path.write_bytes(struct.pack("d", (free_at if 0 <= ahead <= lead else now) + cost))
        return None
