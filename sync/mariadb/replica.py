"""A replica of an XChain database, as the client and the commands use it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import msgspec
from django.conf import settings

from sync.client.peer import Peer
from sync.errors import DatabaseFailed, Divergence, Moved, Refused, WrongDatabase
from sync.mariadb import bookkeeping, claims, convergence, events, rollback, schema, staging, verification, writing
from sync.mariadb.dataset import Database
from sync.mariadb.draft import Draft, split
from sync.mariadb.session import UNKNOWN_DATABASE, Session, SqlFailed, quote
from sync.mariadb.store import Store
from sync.records import Claim, Json, Mark, Question, State, Update, is_height
from xchain.core.errors import one_line

_HANDOVER_SECONDS = 10  # for MariaDB to notice that the last client was killed


class _Unconfirmed(Exception):
    pass


class _Answer(msgspec.Struct):
    tip: Mark | None
    tables: dict[str, str]


class Replica:
    def __init__(self, database: Database) -> None:
        self.database, self.stream, self.layout = database, database.stream, database.layout
        self.hash_names, self._name = database.hash_names, database.entry.name
        self._session: Session | None = None
        self._last: Store | None = None
        self._audited: dict[str, int] = {}
        self._paged: dict[str, int] = {}

    def open(self, peers: Sequence[Peer]) -> None:
        """Creates the database if need be. Does nothing while the session lasts."""
        if self._session and not self._session.broken:
            return
        self.close()
        session = self._connect()
        try:
            store = self.database.store(session, fresh=True)
            bookkeeping.refuse_source(store, self.database.entry, peers)
            if base := bookkeeping.read(store, "bootstrap_base")[0]:
                raise WrongDatabase(
                    f"{self._name} is a truncated replica (from block {one_line(base, 20)}), which this release "
                    "cannot keep. Drop that database to bootstrap a whole one"
                )
            if not session.lock("client", self._name, _HANDOVER_SECONDS):
                raise DatabaseFailed(f"another client is keeping {self._name}; stop it first")
            bookkeeping.create_tables(session)
            staging.drop_scratch(session, self._name)
        except BaseException:
            session.close()
            raise
        self._session = session

    def _connect(self) -> Session:
        try:
            return self.database.pool.connect()
        except SqlFailed as error:
            if error.code != UNKNOWN_DATABASE:
                raise
        with Session(self.database.pool.login, None) as session:
            session.rows(f"CREATE DATABASE IF NOT EXISTS {quote(self._name)}")
        return self.database.pool.connect()

    def close(self) -> None:
        if self._session:
            self._session.close()
        self._session = self._last = None

    def _refreshed(self) -> Store:
        if not self._session or self._session.broken:
            raise DatabaseFailed(f"the connection to {self._name} was lost")
        self._last = self.database.store(self._session)
        return self._last

    @property
    def _store(self) -> Store:
        return self._last or self._refreshed()

    def state(self) -> State:
        store = self._refreshed()
        return State(store.tip(), *bookkeeping.read(store))

    def stored_state(self) -> State:
        """Without `open`."""
        try:
            with self.database.reading() as reading:
                return State(reading.tip(), *bookkeeping.read(reading.store))
        except SqlFailed as error:
            if error.code != UNKNOWN_DATABASE:
                raise
            return State(None, None, None)

    def marks(self, first: int, last: int) -> list[Mark]:
        return self._store.marks(first, last)

    def halt(self, divergence: Divergence, sources: list[str]) -> None:
        bookkeeping.halt(self._refreshed(), divergence, sources)

    def clear_halt(self) -> Json | None:
        with self.database.pool.session() as session:
            return bookkeeping.clear_halt(self.database.store(session))

    def uncovered(self, *, voted: bool, exact: bool) -> list[str]:
        unowned = sorted({*self.layout.whole, *self.layout.full_only} - {"balances"})
        always = [f"the tables {', '.join(unowned)}", "lookup rows that nothing uses"]
        if self.layout.is_indexer:
            always += ["state roots, and the state hashes of past blocks", "tokens.coin_price and coin_floor",
                       "times, ids whose lookup is not known, and tables that this release does not know"]  # fmt: skip
        if not voted:
            unhashed = "transactions, block times, refunds, and the detail tables (sends, issues, tokens and the rest)"
            return ["which chain is real", unhashed if self.layout.is_indexer else "all rows", *always]
        legacy = ["the bootstrap's rows that no hash covers", "integers above 2^53"]
        legacy += ["token edits, and ids in rows that change in place or in mappings_actions"] * self.layout.is_indexer
        return always if exact else legacy + always

    def parse_event(self, event: Json) -> Update:
        return events.parse(self.stream, self.layout, event)

    def merge(self, updates: Sequence[Update]) -> Update:
        return events.merge(updates)

    @contextmanager
    def since(self, peer: Peer, first: int, query: str = "") -> Iterator[Update | None]:
        query = query or ("?lookups=used" if peer.extended else "")
        with peer.document(peer.path("snapshot", f"/since/{first}{query}")) as document:
            if document is None:
                yield None
                return
            fields = document.fields
            events.check_version(self.layout, fields.get("schema_version"))
            if fields.get("since_block") != first:
                text = f"asked for blocks from {first}, it sent those from {one_line(fields.get('since_block'), 20)}"
                raise Divergence("catchup-since-block-mismatch", first, text)
            if not is_height(last := fields.get("block_height")) or last < first:
                raise Refused("its snapshot has no valid block_height")
            yield Update(first, fields["block_height"], document.parts, parent=fields.get("parent"))

    def old_marks(self, peer: Peer, first: int) -> list[Mark] | None:
        """From xchain-sync, which has no route for them."""
        depth = settings.SYNC.rollback_depth
        with self.since(peer, first, "?skip_lookups=1") as update:
            if update is None:
                return None
            parts = [
                writing.only(part, (height <= first + depth for height in writing.integers(part, "block_index")))
                for part in update.parts
                if part.table in ("blocks", "transactions")
            ]
        columns = ("tx_hash_id", *self.layout.hashes.values())
        needed = {key for part in parts for column in columns for key in part.column(column) if type(key) is int}
        if needed:
            for page in convergence.pages(self._store, peer, "index_transactions", min(needed) - 1):
                ids = writing.integers(page, "id")
                parts.append(writing.only(page, (key in needed for key in ids)))
                if not (needed := needed - set(ids)):
                    break
        return None if needed else events.marks_in(self.layout, parts)

    def claim(self, update: Update, exact: bool) -> Claim:
        return claims.of(self._store, update, exact)

    def ask(self, peer: Peer, question: Question) -> Claim | None:
        tables = "" if question.tables is None else f"&tables={','.join(question.tables)}"
        reply = peer.get(peer.path("digests", f"?salt={question.salt}{tables}"), 3600)
        try:
            answer = msgspec.convert(reply, _Answer | None)
        except msgspec.ValidationError as error:
            raise Refused(f"its digests are malformed: {one_line(error)}") from None
        return split(self._store, answer.tip, answer.tables) if answer and answer.tip else None

    @contextmanager
    def changing(self, tip: Mark, *, voted: bool = False) -> Iterator[Draft]:
        store = self._store
        with bookkeeping.sole_writer(store.session, self._name), store.session.transaction():
            if store.tip() != tip:
                raise Moved("the replica was rolled back meanwhile")
            yield Draft(store, tip, voted=voted)

    def staging(self, peer: Peer) -> AbstractContextManager[Draft]:
        self._audited, self._paged = {}, {}
        return staging.staged(self._store, self._name, peer)

    def adopt(self, peer: Peer, tip: Mark, *, verify: bool) -> None:
        with self.changing(tip) as draft:
            store = draft.store
            rollback.roll_back(store, tip.height + 1)  # xchain-sync keeps lookups of blocks that it has not applied
            for table in filter(store.catalog.has, self.layout.lookups):
                convergence.copy_table(store, peer, tip, table)
            if verify:
                verification.insist(verification.everything(store))
            bookkeeping.record_source(store, peer.url)
        self._audited, self._paged = {}, {}

    def copy_schema(self, peer: Peer) -> bool:
        return schema.extend(self._refreshed(), schema.fetch(peer))

    def audit(self, peer: Peer, *, full: bool) -> convergence.Differences:
        with self.database.reading() as reading:
            return convergence.audit(reading.store, peer, full=full, since=self._audited)

    def answer(self, question: Question) -> Claim | None:
        with self.database.reading() as reading:
            return Draft(reading.store, tip).answer(question) if (tip := reading.tip()) else None

    def repair(self, peer: Peer, tip: Mark, differences: Any, confirm: Callable[[Draft, Question], bool]) -> bool:
        unowned = {table: differences[table] for table in differences.keys() - {*self.layout.scoped, "balances"}}
        for attempt in (differences, unowned):
            with suppress(_Unconfirmed), self.changing(tip) as draft:
                if attempt and (question := convergence.repair(draft, peer, attempt)) and not confirm(draft, question):
                    raise _Unconfirmed
                return attempt is differences
        return False

    def top_up(self, peer: Peer, tip: Mark) -> None:
        paged = dict(self._paged)
        with self.changing(tip) as draft:
            convergence.top_up(draft.store, peer, tip, paged)
        self._paged = paged

    def verify(self, report: Callable[[int, int], None]) -> Iterator[Divergence]:
        with self.database.reading() as reading:
            yield from verification.everything(reading.store, report)

    def remove_above(self, keep: int, peers: Sequence[Peer], confirm: Callable[[], None]) -> None:
        """The operator's rollback, which may come while a client runs. It clears a halt."""
        with self.database.pool.session() as session:
            store = self.database.store(session, fresh=True)
            bookkeeping.refuse_source(store, self.database.entry, peers)
            confirm()
            with bookkeeping.sole_writer(session, self._name), session.transaction():
                rollback.roll_back(store, keep + 1)
                bookkeeping.clear_halt(store)
