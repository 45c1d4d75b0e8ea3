"""The streams of this process: found through the hub, then each served or followed on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import Error, connection

from indexer.models import Chain
from sync.client.follower import Follower
from sync.errors import Unreachable
from sync.evm.dataset import Index, stream_of
from sync.hub import Entry, Hub
from sync.records import EVM, Json, Stream, timestamp
from sync.server.download import totals
from sync.server.poller import Poller
from xchain.core import threads, wakeups
from xchain.core.errors import XchainError
from xchain.core.http import check_url

if TYPE_CHECKING:
    from sync.mariadb.dataset import Database

log = logging.getLogger(__name__)

HEARTBEATS = "heartbeats"
_CHAINS_SECONDS = 1
_FIRST_POLL_SECONDS = 2


def open_database(entry: Entry) -> "Database":
    from sync.mariadb.dataset import Database  # needs the extra

    return Database(entry)


def client_sources(given: Sequence[str]) -> list[str]:
    """Checks all of a client's settings."""
    if settings.SYNC.unsupported:
        asked = "; ".join(f"{name} asks for {what}" for name, what in settings.SYNC.unsupported.items())
        raise XchainError(f"{asked}, which this release cannot do. Unset that to start")
    if not settings.SYNC.replicas or not settings.SYNC.replicas.user:
        raise XchainError("a client needs REPLICA_DB_HOST and REPLICA_DB_USER: where to keep its replicas")
    try:
        # A source that is listed twice must not vote twice.
        urls = list(
            dict.fromkeys(check_url(url, "http", "https").rstrip("/") for url in given or settings.SYNC.sources)
        )
    except XchainError as error:
        raise XchainError(f"SYNC_SOURCES: {error}") from None
    if not urls:
        raise XchainError("a client needs sources: set SYNC_SOURCES, or give --source URL")
    return urls


def new_follower(database: "Database", sources: Sequence[str]) -> Follower:
    from sync.mariadb.replica import Replica

    return Follower(Replica(database), sources)


class Service:
    """Its dicts are replaced, never changed, so that other threads can read them."""

    def __init__(self) -> None:
        self.databases: dict[Stream, Database | Index] = {}
        self.pollers: dict[Stream, Poller] = {}
        self.followers: dict[Stream, Follower] = {}
        self.ready = False
        self._hub: Hub | None = None
        self._sources: list[str] = []
        self._stop, self._adding = threading.Event(), threading.Lock()
        self._threads: list[threading.Thread] = []

    @property
    def active(self) -> bool:
        return self._hub is not None

    @contextmanager
    def serving_chains(self) -> Iterator[None]:
        """Every EVM chain of the database, and those that another process adds."""

        def watch() -> None:
            while not self._stop.wait(_CHAINS_SECONDS):
                with suppress(Error):  # /health tells of that
                    self._add_chains()

        self._add_chains()
        threads.start(watch)
        try:
            with wakeups.hearing(self._wake_chains), wakeups.hearing(self._hear_validator, HEARTBEATS):
                yield
        finally:
            self._shut_down()

    def _wake_chains(self) -> None:
        for stream, poller in self.pollers.items():
            if stream.db_type == EVM:
                poller.wake()

    def _hear_validator(self, stream: Sequence[str], name: str, height: int, block_time: float | None) -> None:
        """A heartbeat that this server, or another, has had."""
        if poller := self.pollers.get(Stream(*stream)):
            poller.validators.report(name, height, block_time)

    def _add_chains(self) -> None:
        try:
            new = [chain for chain in Chain.objects.all() if stream_of(chain.chain_id) not in self.databases]
        finally:
            connection.close()
        for index in map(Index, new):
            self._start(index, poller := Poller(index), index.keep_hashing)
            poller.has_polled.wait(_FIRST_POLL_SECONDS)

    def _start(
        self, dataset: "Database | Index", worker: Poller | Follower, *more: Callable[[threading.Event], None]
    ) -> None:
        with self._adding:
            if isinstance(worker, Poller):
                self.pollers = self.pollers | {dataset.stream: worker}
            else:
                self.followers = self.followers | {dataset.stream: worker}
            self.databases = self.databases | {dataset.stream: dataset}
            for loop in (worker.run, *more):
                self._threads.append(threads.start(partial(loop, self._stop)))

    def _shut_down(self) -> None:
        self._stop.set()
        for follower in self.followers.values():
            follower.wake()
        for poller in self.pollers.values():
            poller.wake()
        ending, self._threads = self._threads, []
        threads.join(ending)

    @contextmanager
    def running(self, sources: Sequence[str], give_up: Callable[[], None]) -> Iterator[None]:
        """`give_up` must end the block. It is called if the hub never answers."""
        import sync.mariadb.session  # noqa: F401  (says at once if the extra is missing)

        self._sources = client_sources(sources) if settings.SYNC.mode == "client" else []
        self._hub, failures = Hub(), list[XchainError]()

        def discover(hub: Hub) -> None:
            try:
                self._add(hub.wait(self._stop))
            except XchainError as error:
                failures.append(error)
                give_up()
                return
            self.ready = True
            while not self._stop.wait(settings.SYNC.hub_repoll_seconds):
                try:
                    self._add(hub.entries())
                except Unreachable as error:
                    log.warning("%s; keeping the streams that are known", error)

        threads.start(partial(discover, self._hub))
        try:
            yield
        except KeyboardInterrupt:
            if not failures:
                raise
        finally:
            self._shut_down()
        if failures:
            raise failures[0]

    def _add(self, entries: Sequence[Entry]) -> None:
        started: list[Poller] = []
        for entry in entries:
            if (known := self.databases.get(entry.stream)) and not isinstance(known, Index):
                known.pool.login = settings.SYNC.replicas or entry.login  # a changed password serves new connections
                continue
            log.info("%s: %s %s", entry.stream, "replicating into" if self._sources else "serving", entry.name)
            database = open_database(entry)
            self._start(database, new_follower(database, self._sources) if self._sources else Poller(database))
            started += filter(None, [self.pollers.get(entry.stream)])
        deadline = time.monotonic() + _FIRST_POLL_SECONDS
        for poller in started:  # so that "healthy" means that heights are known
            poller.has_polled.wait(max(deadline - time.monotonic(), 0))

    def status(self, stream: Stream, *, addresses: bool) -> Json:
        if poller := self.pollers.get(stream):
            return poller.status(addresses=addresses) | totals
        with self.databases[stream].reading() as reading:
            return self.followers[stream].status() | reading.counts()

    def health(self) -> tuple[str, Json]:
        rows, well = [], True
        for stream, database in self.databases.items():
            if isinstance(database, Index):
                continue  # it is among the chains
            worker = self.pollers.get(stream) or self.followers[stream]
            rows.append(row := stream.fields | {"circuit": database.circuit, "poll_error_count": 0} | worker.health())
            well &= not (row["circuit"] == "open" or row["poll_error_count"] or row.get("halted") or row["stuck"])
        fetched = self._hub and self._hub.fetched_at
        return "starting" if not self.ready else "healthy" if well else "degraded", {
            "mode": settings.SYNC.mode,
            "databases": rows if self.ready else [],
            "hub_config_age_seconds": int(time.monotonic() - fetched) if fetched else None,
            "armed_map_fingerprint": None,  # a hash of xchain-sync's own files
            "last_updated": timestamp(),
        }


current = Service()
