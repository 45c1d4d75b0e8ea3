"""Connections to MariaDB: a thin session over mysqlclient, and a pool with a circuit breaker."""

import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from settings.sync import Login, Pooling
from sync.errors import DatabaseFailed, Misfit, Refused
from sync.records import Row
from xchain.core.breaker import Breaker
from xchain.core.errors import XchainError, one_line

try:
    import MySQLdb
    from MySQLdb.constants import FIELD_TYPE
except ImportError:
    raise XchainError(
        "XChain's databases need mysqlclient. Install MariaDB's client headers (Debian: libmariadb-dev and "
        "pkg-config), then run `scripts/install mariadb`, or `pip install '.[mariadb]'` in a clone"
    ) from None

# Decimals and times stay as MariaDB prints them, which is their form on the wire.
_TYPES = {
    getattr(FIELD_TYPE, name): convert
    for convert, names in {
        int: "TINY SHORT LONG LONGLONG INT24 YEAR",
        float: "FLOAT DOUBLE",
        str: "DECIMAL NEWDECIMAL DATE DATETIME TIMESTAMP TIME",
    }.items()
    for name in names.split()
}
# Foreign keys are off because rows arrive in any order, and so that no cascade removes rows unseen.
_SETUP = (
    "SET sql_mode='STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', foreign_key_checks=0, "
    "sql_quote_show_create=1, net_write_timeout=3600, wait_timeout=86400, "
    "optimizer_switch='subquery_cache=off'; "
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT @@max_allowed_packet"
)
_DUPLICATE = 1062
_BAD_VALUE = {1048, 1264, 1265, 1292, 1364, 1366, 1406, 4025}
UNKNOWN_DATABASE = 1049

Result = tuple[tuple[str, ...], list[Row]]


class Duplicate(Refused):
    pass


class SqlFailed(DatabaseFailed):
    def __init__(self, text: str, code: int) -> None:
        super().__init__(text)
        self.code = code


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def numbers(values: Iterable[int]) -> str:
    """For IN (...)."""
    return ",".join(f"{value:d}" for value in values) or "NULL"


class Session:
    def __init__(self, login: Login, name: str | None, seconds: float = 10) -> None:
        self.name, self.login = name, login
        self.broken = self._writing = False
        with self._errors():
            self._link: Any = MySQLdb.connect(
                host="127.0.0.1" if login.host == "localhost" else login.host,  # the driver would ignore the port
                port=login.port,
                user=login.user,
                password=login.password,
                charset="utf8mb4",
                conv=_TYPES,
                connect_timeout=max(round(seconds), 1),
                autocommit=True,
                local_infile=False,
                **({"database": name} if name else {}),
            )
        self.packet_bytes: int = self.rows(_SETUP)[0][0]
        self.literal: Any = self._link.string_literal

    def close(self) -> None:
        self.broken = True
        with suppress(MySQLdb.Error):
            self._link.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def text(self, value: object) -> str:
        """As an SQL literal."""
        return "NULL" if value is None else str(self.literal(str(value)).decode())

    def results(self, statements: Sequence[str]) -> list[Result]:
        """One round trip for all."""
        found: list[Result] = []
        if statements:
            self.settle()
            with self._errors():
                self._link.query(";".join(statements))
                while True:
                    result = self._link.store_result()
                    rows = list(result.fetch_row(0)) if result else []
                    found.append((tuple(column[0] for column in result.describe()) if rows else (), rows))
                    if self._link.next_result():
                        break
        return found

    def rows(self, *statements: str) -> list[Row]:
        """Those of the last statement."""
        return self.results(statements)[-1][1] if statements else []

    def value(self, statement: str) -> Any:
        return rows[0][0] if (rows := self.rows(statement)) else None

    def write(self, statement: bytes) -> None:
        """Returns at once, so that the next rows are prepared meanwhile. A failure is raised by the next call."""
        if len(statement) >= self.packet_bytes:
            raise DatabaseFailed(f"a row takes {len(statement)} bytes; raise MariaDB's max_allowed_packet above that")
        self.settle()
        with self._errors():
            self._link.send_query(statement)
        self._writing = True

    def settle(self) -> None:
        """Waits for the last write. Even a note is a failure, since it means that a value was changed to fit."""
        if self._writing:
            self._writing = False
            with self._errors():
                self._link.read_query_result()
            if self._link.warning_count():
                raise Misfit(f"a value does not fit its column: {one_line(self.rows('SHOW WARNINGS LIMIT 1')[0][2])}")

    def define(self, statement: str) -> None:
        """For DDL that came from a peer: a prepared statement cannot be two."""
        self.rows(f"EXECUTE IMMEDIATE {self.text(statement)}")

    def stream(self, statement: str, count: int = 2000) -> Iterator[Result]:
        """Leaving a stream unfinished breaks the session."""
        self.settle()
        with self._errors():
            self._link.query(statement)
            result, self.broken = self._link.use_result(), True
            names = tuple(column[0] for column in result.describe())
            while rows := result.fetch_row(count):
                yield names, list(rows)
            self.broken = False

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        self.rows("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY" if read_only else "BEGIN")
        try:
            yield
            self.settle()
        except BaseException:
            with suppress(XchainError):
                self.settle()
            if self.broken:
                self.close()
            else:
                self._abandon()
            raise
        self.rows("COMMIT")

    def _abandon(self) -> None:
        try:
            self.rows("ROLLBACK")
        except DatabaseFailed:
            self.close()

    def lock(self, purpose: str, database: str, seconds: float = 0) -> bool:
        """Held until `unlock`, or until the session ends."""
        return bool(self.value(f"SELECT GET_LOCK({_lock_name(purpose, database)}, {seconds})"))

    def unlock(self, purpose: str, database: str) -> None:
        if not self.broken:
            self.rows(f"DO RELEASE_LOCK({_lock_name(purpose, database)})")

    def is_locked(self, purpose: str, database: str) -> bool:
        return self.value(f"SELECT IS_USED_LOCK({_lock_name(purpose, database)})") is not None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except MySQLdb.Error as error:
            code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
            said = str(error.args[-1]) if error.args else "the connection is closed"
            said = one_line(said.replace(self.login.password, "***") if self.login.password else said)
            if code == _DUPLICATE:
                raise Duplicate(f"a row conflicts with another: {said}") from None
            if code in _BAD_VALUE:
                raise Misfit(f"a value does not fit its column: {said}") from None
            self.broken = self.broken or code in (0, 1053, 1927) or 2000 <= code < 3000
            raise SqlFailed(f"MariaDB at {self.login.host}:{self.login.port}: {said}", code) from None


def _lock_name(purpose: str, database: str) -> str:
    return f"'xchain {purpose} {database[:32]} {zlib.crc32(database.encode()):08x}'"


class Pool:
    def __init__(self, login: Login, name: str, limits: Pooling) -> None:
        self.login, self.name, self._limits = login, name, limits
        self.breaker = Breaker()
        self._idle: list[Session] = []
        self._free = threading.BoundedSemaphore(limits.size)

    def connect(self) -> Session:
        if self.breaker.state == "open":
            raise DatabaseFailed(f"the circuit of {self.name} is open, after too many failed connections")
        try:
            session = Session(self.login, self.name, self._limits.connect_seconds)
        except DatabaseFailed:
            self.breaker.failed()
            raise
        self.breaker.succeeded()
        return session

    @contextmanager
    def session(self) -> Iterator[Session]:
        if not self._free.acquire(timeout=self._limits.acquire_seconds):
            raise DatabaseFailed(f"all {self._limits.size} connections to {self.name} are busy")
        try:
            session = self._take()
            try:
                yield session
                session.settle()
            finally:
                if session.broken:
                    session.close()
                else:
                    self._idle.append(session)
        finally:
            self._free.release()

    def _take(self) -> Session:
        with suppress(IndexError):
            while session := self._idle.pop():
                with suppress(DatabaseFailed):
                    session.rows("DO 0")  # it may have died while idle
                    return session
                session.close()
        return self.connect()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
