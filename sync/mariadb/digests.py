"""Digests of whole tables, worked out by the database. docs/sync-protocol.md defines them."""

from collections.abc import Iterable, Iterator, Mapping

from sync.mariadb.catalog import Column
from sync.mariadb.claims import is_shared
from sync.mariadb.layouts import MAPPED, OWN_COLUMNS, lookup_of
from sync.mariadb.session import quote
from sync.mariadb.store import Store
from sync.records import EXTENSION, Document, Json, Mark, Part

BUCKET = 4096  # keys
_KEYS = {"balances": "address_id", "sync_meta": "block_index"}


def key_of(store: Store, table: str) -> str:
    """SQL for the number that sorts a row into its bucket."""
    columns = store.catalog.tables[table]
    wanted = (store.layout.scoped.get(table), _KEYS.get(table), next(iter(columns), None))
    return next((quote(name) for name in wanted if name in columns and columns[name].kind == "int"), "0")


def within(store: Store, table: str, buckets: Iterable[int]) -> str:
    key = key_of(store, table)
    return " OR ".join(
        f"{key} BETWEEN {at * BUCKET} AND {(at + 1) * BUCKET - 1}" if at else f"{key} < {BUCKET} OR {key} IS NULL"
        for at in buckets
    )


def _text(value: str) -> str:
    return f"LENGTH({value}), ':', CAST({value} AS BINARY)"


def _field(name: str, column: Column) -> str:
    """Arguments for CONCAT. A wide value is hashed first, since CONCAT gives NULL past max_allowed_packet."""
    value = f"t.{quote(name)}"
    return f"SHA2({value}, 256)" if column.wide else value if column.kind == "int" else _text(value)


def copied_columns(store: Store, table: str) -> list[str]:
    own = OWN_COLUMNS.get(table, ())
    return sorted(
        name for name, column in store.catalog.tables[table].items() if not column.generated and name not in own
    )


def by_bucket(store: Store, table: str, first_bucket: int = 0) -> Json:
    """To find drift between a replica and the source whose ids it shares. It is quick, and no proof against a liar."""
    columns, key = store.catalog.tables[table], key_of(store, table)
    names = copied_columns(store, table)
    values = [quote(name) if columns[name].kind == "int" else f"CRC32({quote(name)})" for name in names]
    # The outer CRC hashes the inner one's digits. One alone is linear, and would miss some swapped values.
    fields = ", ".join(f"IFNULL({value}, '')" for value in values) or "''"
    where = f"{key} >= {first_bucket * BUCKET}" if first_bucket else "TRUE"
    totals: dict[int, tuple[int, int]] = {}
    for at, count, total in store.session.rows(
        f"SELECT {key} DIV {BUCKET}, COUNT(*), SUM(CRC32(CRC32(CONCAT_WS(',', {fields})))) "
        f"FROM {quote(table)} WHERE {where} GROUP BY 1"
    ):
        before = totals.get(at := max(at or 0, 0), (0, 0))
        totals[at] = before[0] + count, before[1] + int(total)
    return {"columns": names, "buckets": {str(at): f"{count}:{total}" for at, (count, total) in totals.items()}}


def _resolved(store: Store, lookup: str, name: str) -> str:
    column = store.layout.lookups.get(lookup, "")
    if not store.catalog.has(lookup, "id", column):
        return "NULL"
    return f"(SELECT CONCAT({_text(f'i.{column}')}) FROM {lookup} i WHERE i.id = t.{quote(name)})"


def shared(store: Store, table: str, salt: str) -> str | None:
    """To compare sources. None for a table without rows."""
    fields = []
    for name, column in sorted(store.catalog.tables[table].items()):
        if (table, name) == ("mappings_actions", "id") and store.catalog.has(table, "type_id"):
            cases = " ".join(f"WHEN {kind} THEN {_resolved(store, lookup, name)}" for kind, lookup in MAPPED.items())
            value = f"CASE t.type_id {cases} END"
        elif is_shared(table, name, column):
            lookup = lookup_of(name) if column.kind == "int" else None
            value = _resolved(store, lookup, name) if lookup else _field(name, column)
        else:
            continue
        fields.append(f"CONCAT({store.session.text(name + '=')}, {value})")
    row = f"CONCAT_WS(',', {', '.join([store.session.text(salt), *fields])})"
    [(count, total)] = store.session.rows(
        f"SELECT COUNT(*), SUM(CAST(CONV(LEFT(MD5({row}), 16), 16, 10) AS UNSIGNED)) FROM {quote(table)} t"
    )
    return f"{count}:{total}" if count else None


def all_shared(store: Store, salt: str, tables: Iterable[str] | None) -> dict[str, str]:
    chosen = [table for table in store.scoped() if tables is None or table in tables]
    return {table: digest for table in chosen if (digest := shared(store, table, salt))}


def heading(store: Store, tip: Mark | None) -> Json:
    return {"extension": EXTENSION, "schema_version": store.layout.schema_version, "tip": tip}


def bucket_rows(store: Store, wanted: Mapping[str, list[int]]) -> Document:
    def parts() -> Iterator[Part]:
        for table in store.replicated():
            if wanted.get(table):
                query = f"SELECT * FROM {quote(table)} WHERE {within(store, table, wanted[table])}"
                yield from store.parts("tables", table, query)

    return Document(heading(store, store.tip()), parts())
