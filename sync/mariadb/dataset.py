"""An XChain database as the server reads it."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

from django.conf import settings

from sync.errors import DatabaseFailed
from sync.hub import Entry
from sync.mariadb import bookkeeping, digests, events, log, snapshots
from sync.mariadb.catalog import Catalog
from sync.mariadb.layouts import LAYOUTS
from sync.mariadb.session import Pool, Session, SqlFailed, quote
from sync.mariadb.store import Store
from sync.records import Document, Json, Mark, Question
from xchain.core.pacing import Pace

_CHECKPOINT = (
    "chain", "network", "block_index", "block_hash", "ledger_hash", "actions_hash", "contract_hash", "checkpoint_seq",
    "snapshot_block", "state_root", "state_root_version", "block_merkle_root", "block_merkle_version",
    "validator_signatures",
)  # fmt: skip
_CHECKPOINTS_A_REPLY = 2000
_DENIED = (1044, 1142, 1290)


class Database:
    def __init__(self, entry: Entry) -> None:
        self.entry, self.stream, self.layout = entry, entry.stream, LAYOUTS[entry.stream.db_type]
        self.hash_names, self.has_log = tuple(self.layout.hashes), self.layout.is_indexer
        limits = settings.SYNC.pooling[self.stream.db_type]
        self.pool = Pool(settings.SYNC.replicas or entry.login, entry.name, limits)
        self.counted: tuple[float, Mark | None, Json] = (0, None, {})
        self.counting = Pace()
        self._slots = threading.BoundedSemaphore(limits.snapshots)
        self._catalog: Catalog | None = None
        self._keeper: Session | None = None  # holds this server's locks
        self._writes_log = False

    @property
    def circuit(self) -> str:
        return self.pool.breaker.state

    def store(self, session: Session, *, fresh: bool = False) -> Store:
        catalog = self._catalog
        if fresh or not (catalog and catalog.is_current(session)):
            self._catalog = catalog = Catalog(session)
        return Store(session, self.stream, catalog)

    def peek(self) -> Mark | None:
        assert self._keeper  # `tend` comes first
        return Store(self._keeper, self.stream, self._catalog).tip()

    @contextmanager
    def reading(self) -> Iterator["Reading"]:
        with self.pool.session() as session, session.transaction(read_only=True):
            yield Reading(self, self.store(session))

    @contextmanager
    def snapshot_slot(self) -> Iterator[bool]:
        free = self._slots.acquire(blocking=False)
        try:
            yield free
        finally:
            if free:
                self._slots.release()

    @contextmanager
    def logging(self) -> Iterator[log.StoredLog | None]:
        if not (self._keeper and self._writes_log):
            yield None
            return
        try:
            with self._keeper.transaction():
                yield log.StoredLog(self.store(self._keeper))
        except SqlFailed as error:
            raise _explained(error) from None

    def tend(self) -> Json:
        if self._keeper:
            with suppress(DatabaseFailed):
                self._keeper.rows("DO 0")
        if not self._keeper or self._keeper.broken:
            self._writes_log, self._keeper = False, self.pool.connect()
        keeper, name = self._keeper, self.entry.name
        store = self.store(keeper)
        own = bool(store.catalog.tables) and not bookkeeping.is_replica(store)  # a replica's client writes its log
        if own and not settings.SYNC.replicas and not keeper.is_locked("source", name):
            keeper.lock("source", name)
        if not (own and self.has_log) or settings.SYNC.read_only:
            self._writes_log = False
        elif not self._writes_log:
            try:
                log.create_tables(store)
            except SqlFailed as error:
                raise _explained(error) from None
            self._writes_log = keeper.lock("log", name)
        return _replication(keeper)

    def narrow(self, event: Json, mode: str) -> Json:
        return events.narrow(self.layout, event) if mode == "infra-only" and self.layout.is_indexer else event

    def close(self) -> None:
        self.pool.close()
        if self._keeper:
            self._keeper.close()


def _explained(error: SqlFailed) -> DatabaseFailed:
    hint = ". To serve it without writing the transparency log, set REPLICA_DB_READONLY=true"
    return DatabaseFailed(f"{error}{hint}") if error.code in _DENIED else error


def _replication(session: Session) -> Json:
    """For a source that is itself a replica by MariaDB's own replication."""
    try:
        [(names, rows)] = session.results(["SHOW ALL SLAVES STATUS"])
    except SqlFailed:
        return {"replica_seconds_behind": None, "replica_stale": settings.SYNC.read_only}
    lags = [row[names.index("Seconds_Behind_Master")] for row in rows]
    behind = None if None in lags else max(lags, default=None)
    stale = bool(lags) and (behind is None or behind > settings.SYNC.max_replication_lag)
    return {"replica_seconds_behind": behind, "replica_stale": stale}


class Reading:
    def __init__(self, database: Database, store: Store) -> None:
        self._database, self.store = database, store
        self.tip, self.marks, self.marks_after = store.tip, store.marks, store.marks_after

    @cached_property
    def log(self) -> log.StoredLog:
        return log.StoredLog(self.store)

    def _fresh(self) -> Store:
        return self._database.store(self.store.session, fresh=True)

    def events(self, marks: Sequence[Mark], tip: int) -> list[Json]:
        return events.build(self.store, marks, tip)

    def extent(self) -> Json:
        return {}

    def snapshot(self) -> Document | None:
        return snapshots.full(self._fresh())

    def since(self, first: int, lookups: str) -> Document | None:
        return snapshots.since(self.store, first, lookups)

    def page(self, table: str, after: int, limit: int) -> Document:
        return snapshots.page(self.store, table, after, limit)

    def dispensers(self, after: tuple[int, int] | None) -> Document:
        return snapshots.dispensers(self.store, after)

    def schema(self) -> dict[str, str]:
        names = sorted(self._fresh().catalog.tables)
        results = self.store.session.results([f"SHOW CREATE TABLE {quote(name)}" for name in names])
        return {name: rows[0][1] for name, (_, rows) in zip(names, results, strict=True)}

    def counts(self) -> Json:
        """Counting reads every table, so a result serves for a while."""
        until, tip, counts = self._database.counted
        began, now = time.monotonic(), self.tip()
        if began >= until or tip != now:
            tables = [table for table in self.store.layout.counted if self.store.catalog.has(table)]
            found = self.store.run([f"SELECT COUNT(*) FROM {table} t" for table in tables])
            counts = {
                "table_counts": {table: rows[0][0] for table, rows in zip(tables, found, strict=True)},
                "missing_tables": sorted(set(self.store.layout.counted) - set(tables)),
            }
            self._database.counted = (self._database.counting.next_at(began), now, counts)
        return counts

    def sizes(self) -> Json:
        [(count, data, index)] = self.store.session.rows(
            "SELECT COUNT(*), IFNULL(SUM(data_length), 0), IFNULL(SUM(index_length), 0) "
            "FROM information_schema.tables WHERE table_schema = DATABASE()"
        )
        sizes = {
            "table_count": count,
            "data_bytes": int(data),
            "index_bytes": int(index),
            "total_bytes": int(data) + int(index),
        }
        return {
            "db_name": self._database.entry.name,
            "block_height": tip.height if (tip := self.tip()) else None,
        } | sizes

    def checkpoints(self, first: int, last: int, *, latest: bool = False) -> list[Json]:
        store = self.store
        if not store.catalog.has("state_checkpoints", "chain", "network", "block_index", "checkpoint_seq"):
            return []
        # The hub mirrors every chain's checkpoints into each database.
        names = ", ".join(map(store.session.text, (store.consensus.ticker, store.stream.chain)))
        ours = f"chain IN ({names}) AND network = {store.session.text(store.stream.network)}"
        heights = (
            f"SELECT block_index, MAX(checkpoint_seq) AS checkpoint_seq FROM state_checkpoints WHERE {ours} "
            f"AND block_index BETWEEN {first:d} AND {last:d} GROUP BY 1 "
            f"ORDER BY 1 {'DESC LIMIT 1' if latest else f'LIMIT {_CHECKPOINTS_A_REPLY}'}"
        )
        query = (
            f"SELECT t.* FROM ({heights}) h JOIN state_checkpoints t USING (block_index, "
            f"checkpoint_seq) WHERE {ours} ORDER BY block_index"
        )
        rows = store.part("", "state_checkpoints", store.session.results([query])[0]).objects()
        return list({row["block_index"]: {name: row.get(name) for name in _CHECKPOINT} for row in rows}.values())

    def digests(self, wanted: Mapping[str, list[int]] | None) -> Json:
        store = self.store if wanted else self._fresh()
        heading = digests.heading(store, self.tip())
        firsts = {
            table: 0 if wanted is None else min(wanted[table])
            for table in store.replicated()
            if wanted is None or table in wanted
        }
        return heading | {"tables": {table: digests.by_bucket(store, table, first) for table, first in firsts.items()}}

    def answer(self, question: Question) -> Json:
        store = self._fresh()
        return digests.heading(store, self.tip()) | {
            "tables": digests.all_shared(store, question.salt, question.tables)
        }

    def buckets(self, wanted: Mapping[str, list[int]]) -> Document:
        return digests.bucket_rows(self.store, wanted)
