"""Gives a replica its source's tables."""

from typing import TYPE_CHECKING

from sync.client.peer import Peer
from sync.errors import Divergence, Refused, Unreachable
from sync.mariadb.bookkeeping import OWN_TABLES
from sync.mariadb.session import Duplicate, Session, SqlFailed
from sync.mariadb.store import Store

if TYPE_CHECKING:
    from sync.mariadb.ddl import Definition


def fetch(peer: Peer) -> dict[str, "Definition"]:
    if (reply := peer.get(peer.path("schema"), 30)) is None:
        raise Unreachable("it does not serve this stream")
    from sync.mariadb import ddl  # the parser takes a while to load, and most starts do not need it

    return ddl.parse_all(reply.get("tables"), skip=tuple(OWN_TABLES))


def define(session: Session, table: str, statement: str) -> None:
    try:
        session.define(statement)
    except (SqlFailed, Refused) as error:
        if session.broken or isinstance(error, Duplicate):  # a unique key that is built last finds bad rows
            raise
        raise Divergence("schema-apply-failed", -1, f"cannot make or alter the table {table}: {error}") from None


def extend(store: Store, wanted: dict[str, "Definition"]) -> bool:
    """Adds what is missing. False if columns were also dropped or retyped, which could change verified rows."""
    from sync.mariadb import ddl

    alike = True
    for name, definition in wanted.items():
        if (columns := store.catalog.tables.get(name)) is None:
            define(store.session, name, definition.create())
            continue
        if added := [clause for column, clause in definition.columns.items() if column not in columns]:
            define(store.session, name, definition.add(added))
        own = ddl.parse(name, store.session.rows(f"SHOW CREATE TABLE `{name}`")[0][1])
        alike &= name in store.layout.local or own.types == definition.types
    store.catalog.expire()
    return alike
