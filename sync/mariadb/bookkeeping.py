"""What a replica keeps about itself, in xchain-sync's tables: halts, and whose rows it holds."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from sync import documents
from sync.client.peer import Peer
from sync.errors import DatabaseFailed, Divergence, Refused, WrongDatabase
from sync.hub import Entry
from sync.mariadb.session import Session
from sync.mariadb.store import Store
from sync.records import Json, Part, timestamp
from xchain.core.errors import XchainError

OWN_TABLES = {
    "sync_state": """state_key VARCHAR(64) NOT NULL PRIMARY KEY, state_value TEXT,
        updated_at DATETIME DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP""",
    "sync_halt": """id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY, db_type VARCHAR(16) NOT NULL,
        block_index BIGINT UNSIGNED NOT NULL, reason VARCHAR(64) NOT NULL, mismatches TEXT, sources TEXT,
        detected_at DATETIME DEFAULT CURRENT_TIMESTAMP, cleared_at DATETIME,
        KEY sync_halt_active (db_type, cleared_at)""",
}
_MISMATCH_BYTES = 30_000


def create_tables(session: Session) -> None:
    session.rows(*(
        f"CREATE TABLE IF NOT EXISTS {name} ({columns}) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4"
        for name, columns in OWN_TABLES.items()
    ))  # fmt: skip


def is_replica(store: Store) -> bool:
    """Only a client makes this table, be it xchain or xchain-sync."""
    return store.catalog.has("sync_state")


def refuse_source(store: Store, entry: Entry, peers: Sequence[Peer]) -> None:
    """A replica has its source's name, so one wrong host would let a bootstrap or a rollback destroy the source."""
    if is_replica(store) or not store.catalog.tables:
        return
    if store.session.is_locked("source", entry.name):
        cause = "a sync server is serving it"
    elif _on_same_server(store.session, entry) and not _served_under_other_names(entry, peers):
        cause = "the hub gives it as the indexer's or decoder's own"
    elif not store.catalog.has("blocks") and store.catalog.tables.keys() - store.layout.known:
        cause = "it holds another program's tables"
    else:
        return
    raise WrongDatabase(
        f"the database {entry.name} is not a replica: {cause}. Nothing was changed. "
        "Point REPLICA_DB_HOST at another MariaDB server than the source's"
    )


def _on_same_server(session: Session, entry: Entry) -> bool:
    """Host names prove nothing, but a lock is seen by all sessions of one server and by no other."""
    token = secrets.token_hex(8)
    session.lock("probe", token)
    try:
        with Session(entry.login, None, 2) as other:
            return other.is_locked("probe", token)
    except DatabaseFailed:
        return (entry.login.host, entry.login.port) == (session.login.host, session.login.port)
    finally:
        session.unlock("probe", token)


def _served_under_other_names(entry: Entry, peers: Sequence[Peer]) -> bool:
    names = set()
    for peer in peers:
        with suppress(XchainError, KeyError, TypeError):
            listed = (peer.get("/catalog") or {})["databases"]
            names |= {d["db_name"] for d in listed if (d["dbType"], d["coin"], d["network"]) == entry.stream}
    return bool(names) and entry.name not in names


@contextmanager
def sole_writer(session: Session, name: str) -> Iterator[None]:
    """Orders the client's commits and the operator's `rollback`."""
    if not session.lock("write", name, 3600):
        raise DatabaseFailed(f"another process has been writing {name} for an hour")
    try:
        yield
    finally:
        session.unlock("write", name)


_HALT = (
    "SELECT h.block_index, h.reason, h.mismatches, h.sources, UNIX_TIMESTAMP(h.detected_at) FROM sync_halt h "
    "WHERE h.db_type = '{db_type}' AND h.cleared_at IS NULL ORDER BY h.id DESC LIMIT 1"
)
_NOTE = "SELECT s.state_value FROM sync_state s WHERE s.state_key = '{key}:{db_type}'"


def read(store: Store, key: str = "source") -> tuple[str | None, Json | None]:
    """A note, and the halt."""
    notes, halts = store.run([_NOTE, _HALT], key=key, db_type=store.stream.db_type)
    halt = None
    for height, reason, mismatches, sources, at in halts:
        halt = {"blockIndex": height, "reason": reason, "mismatches": _listed(mismatches), "sources": _listed(sources)}
        halt["at"] = at and timestamp(float(at))
    return notes[0][0] if notes else None, halt


def _listed(text: str | None) -> object:
    try:
        return documents.decode(text or "[]", "")
    except Refused:
        return [text]  # xchain-sync may have cut it short


def record_source(store: Store, url: str) -> None:
    row = (f"source:{store.stream.db_type}", url)
    store.insert(Part("", "sync_state", ("state_key", "state_value"), [row]), upsert=True)


def halt(store: Store, divergence: Divergence, sources: list[str]) -> None:
    def text(value: object) -> str:  # in ASCII, which any column's character set holds
        return json.dumps(value, default=str)

    mismatches = text(divergence.mismatches)
    if len(mismatches) > _MISMATCH_BYTES:
        mismatches = text([{"cause": str(divergence)}])
    row = (store.stream.db_type, max(divergence.height, 0), divergence.reason, mismatches, text(sources))
    store.insert(Part("", "sync_halt", ("db_type", "block_index", "reason", "mismatches", "sources"), [row]))
    store.session.settle()


def clear_halt(store: Store) -> Json | None:
    """Returns the halt that there was."""
    was = read(store)[1]
    template = "UPDATE sync_halt h SET h.cleared_at = NOW() WHERE h.db_type = '{db_type}' AND h.cleared_at IS NULL"
    store.run([template], db_type=store.stream.db_type)
    return was
