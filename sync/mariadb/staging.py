"""A bootstrap: load a scratch database, verify it, and swap its tables in with one RENAME TABLE."""

import threading
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from sync.client.peer import Peer
from sync.errors import DatabaseFailed, Misfit, Moved, Refused
from sync.mariadb import bookkeeping, events, log, schema, verification
from sync.mariadb.catalog import Catalog
from sync.mariadb.draft import Draft
from sync.mariadb.session import Session, quote
from sync.mariadb.store import Store
from sync.mariadb.writing import drop_repeated_blocks
from sync.records import Document, Part, is_height
from xchain.core.errors import one_line

if TYPE_CHECKING:
    from sync.mariadb.ddl import Definition

_SESSIONS = 2


def scratch_names(name: str) -> list[str]:
    return [f"{name[:40]}_xchain_{use}_{zlib.crc32(name.encode()):08x}" for use in ("new", "old")]


def drop_scratch(session: Session, name: str) -> None:
    session.rows(*(f"DROP DATABASE IF EXISTS {quote(scratch)}" for scratch in scratch_names(name)))


class _Crew:
    """Threads with a session each."""

    def __init__(self, like: Store, count: int) -> None:
        self._like, self._own, self._sessions = like, threading.local(), ExitStack()
        self._threads = ThreadPoolExecutor(count)
        self._pending: list[Future[None]] = []

    def start(self, job: Callable[[Store], None]) -> Future[None]:
        return self._threads.submit(self._run, job)

    def submit(self, job: Callable[[Store], None]) -> None:
        self._pending.append(self.start(job))

    def wait(self) -> None:
        for future in self._pending:
            future.result()

    def _run(self, job: Callable[[Store], None]) -> None:
        like = self._like
        if not hasattr(self._own, "session"):
            self._own.session = self._sessions.enter_context(Session(like.session.login, like.session.name))
        job(Store(self._own.session, like.stream, like.catalog))

    def __enter__(self) -> "_Crew":
        return self

    def __exit__(self, *error: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._sessions.close()


@contextmanager
def staged(live: Store, name: str, peer: Peer) -> Iterator[Draft]:
    new, _ = scratch_names(name)
    drop_scratch(live.session, name)
    live.session.rows(*(f"CREATE DATABASE {quote(scratch)}" for scratch in scratch_names(name)))
    try:
        with Session(live.session.login, new) as session:
            store = Store(session, live.stream)
            height = _load(store, peer)
            _verify(store, height)
            with session.transaction():
                yield Draft(store, None)
            _publish(live, name, store, peer)
    finally:
        with suppress(DatabaseFailed):  # the next start tries again
            drop_scratch(live.session, name)


def _load(store: Store, peer: Peer) -> int:
    tables = schema.fetch(peer)
    with peer.document(peer.path("snapshot")) as document:
        if document is None:
            raise Moved("the source has no blocks")
        events.check_version(store.layout, document.fields.get("schema_version"))
        if not is_height(height := document.fields.get("block_height")):
            raise Refused("its snapshot has no block_height")
        for table in tables.values():
            schema.define(store.session, table.name, table.create(keys=False))
        store.catalog = Catalog(store.session)
        _fill(store, tables, document)
    drop_repeated_blocks(store, 0)
    log.match_blocks(store, 0)
    return height


def _fill(store: Store, tables: dict[str, "Definition"], document: Document) -> None:
    def index(table: "Definition", own: Store) -> None:
        if table.keys:
            schema.define(own.session, table.name, table.add(table.keys))
        own.session.rows(f"ANALYZE TABLE {quote(table.name)}")

    waiting, current = dict(tables), None
    with _Crew(store, _SESSIONS) as crew:
        for part in document.parts:
            if part.table != (current and current.name):
                _check_table(store, part, waiting)
                if current:
                    store.session.settle()
                    crew.submit(partial(index, current))
                current = waiting.pop(part.table)
            store.insert(part)
        store.session.settle()
        for table in [*([current] if current else []), *waiting.values()]:
            crew.submit(partial(index, table))
        crew.wait()


def _check_table(store: Store, part: Part, waiting: dict[str, Any]) -> None:
    if part.section != "tables" or part.table in store.layout.local:
        raise Refused(f"the table {one_line(part.table, 64)} does not belong in a snapshot")
    if part.table not in waiting:
        raise Misfit(f"its snapshot has a table {one_line(part.table, 64)} that its schema lacks")


def _verify(store: Store, height: int) -> None:
    if (tip := store.tip()) is None or tip.height != height:
        raise Refused(f"it announced blocks up to {height}, but its rows end at {tip and tip.height}")

    def check(first: int, last: int, own: Store) -> None:
        verification.insist(verification.window(own, first, last, height))

    with _Crew(store, _SESSIONS) as crew:
        totals = crew.start(lambda own: verification.insist(verification.totals(own, height)))
        for span in verification.windows(store, 0, height):
            crew.submit(partial(check, *span))
        crew.wait()  # first, since a block's hash names an edit better than a balance does
        totals.result()


def _publish(live: Store, name: str, store: Store, peer: Peer) -> None:
    new, old = map(quote, scratch_names(name))
    here = quote(name)
    store.session.rows(
        f"CREATE TABLE sync_state LIKE {here}.sync_state",
        f"INSERT INTO sync_state SELECT * FROM {here}.sync_state WHERE state_key NOT LIKE 'token:%'",
    )
    store.catalog = Catalog(store.session)
    bookkeeping.record_source(store, peer.url)
    store.session.settle()
    present = Catalog(live.session).tables.keys()
    kept = present & set(store.layout.local) - {"sync_state", "state_tree_roots", "merkle_reorgs"}
    incoming = store.catalog.tables.keys() - kept
    outgoing = present & (incoming | store.layout.known) - kept - {"sync_halt"}
    moves = [f"{here}.{table} TO {old}.{table}" for table in map(quote, sorted(outgoing))]
    moves += [f"{new}.{table} TO {here}.{table}" for table in map(quote, sorted(incoming))]
    with bookkeeping.sole_writer(live.session, name):
        live.session.rows(f"RENAME TABLE {', '.join(moves)}")
    live.catalog.expire()
