"""Full and incremental snapshots, and pages. Each streams from the caller's one consistent read."""

from collections.abc import Iterable, Iterator, Mapping

from sync.mariadb import changes, events
from sync.mariadb.session import numbers, quote
from sync.mariadb.store import Store
from sync.records import Document, Json, Mark, Part

USED_BLOCKS = 20_000  # for more, the ids in use would take more memory than sending all lookups costs
_IDS = 20_000  # in one query


def _headers(store: Store, tip: Mark | None = None, names: Iterable[str] = ()) -> dict[str, str]:
    headers = {"X-Snapshot-Schema-Version": str(store.layout.schema_version)}
    if tip:
        headers["X-Block-Height"] = str(tip.height)
        for name in names:
            value = tip.hashes.get(name) or ""
            headers[f"X-{name.replace('_', '-').title()}"] = value if value.isascii() and value.isalnum() else ""
    return headers


def _rows(
    store: Store, table: str, where: str = "TRUE", columns: str = "t.*", section: str = "tables"
) -> Iterator[Part]:
    return store.parts(section, table, f"SELECT {columns} FROM {quote(table)} t WHERE {where} ORDER BY 1")


def full(store: Store) -> Document | None:
    if not (tip := store.tip()):
        return None
    parts = (part for table in store.replicated() for part in _rows(store, table))
    fields = {"schema_version": store.layout.schema_version, "block_height": tip.height}
    return Document(fields, parts, headers=_headers(store, tip, ("ledger_hash", "actions_hash", "contract_hash")))


def since(store: Store, first: int, lookups: str, also: Mapping[str, Iterable[int]] | None = None) -> Document | None:
    """`lookups` is "all", "none", or "used". `also` names more rows for `updated_rows`."""
    if not (tip := store.tip()) or first > tip.height:
        return None
    fields: Json = {"schema_version": store.layout.schema_version, "block_height": tip.height, "since_block": first}
    sections: tuple[str, ...] = ("tables", "updated_rows") if store.layout.is_indexer else ("tables",)
    changed = [_changed(store, "updated_rows", changes.UPDATED, first, tip.height, also or {})]
    if lookups == "used":
        fields["parent"] = next((mark.identity for mark in store.marks(first - 1, first - 1)), None)
        sections += ("edited_rows",) * store.layout.is_indexer
        changed.append(_changed(store, "edited_rows", changes.EDITED, first, tip.height, {}))

    def parts() -> Iterator[Part]:
        if lookups == "used" and tip.height - first < USED_BLOCKS:
            yield from _with_used_lookups(store, first, tip.height, changed)
        else:
            yield from _new_rows(store, first, tip.height, skip=store.layout.pageable if lookups == "none" else ())
            for queries in changed:
                yield from _run(store, queries)

    headers = _headers(store, tip, store.layout.hashes) | {"X-Since-Block": str(first)}
    return Document(fields, parts(), sections, headers)


Queries = list[tuple[str, str, str]]  # section, table, WHERE


def _changed(
    store: Store, section: str, rules: list[tuple[str, str]], first: int, last: int, also: Mapping[str, Iterable[int]]
) -> Queries:
    found = []
    selects = events.changed(store, rules, first, last)
    for table in sorted({*selects, *also}):
        keys = (
            {int(row[1]) for row in store.session.rows(selects[table]) if row[1] is not None}
            if table in selects
            else set()
        )
        where = f"t.{changes.key_of(table)} IN ({numbers(keys)})"
        if table in also:
            where += f" OR t.{'id' if table == 'tokens' else 'action_index'} IN ({numbers(also[table])})"
        found.append((section, table, where))
    return found


def _run(store: Store, queries: Queries) -> Iterator[Part]:
    for section, table, where in queries:
        yield from _rows(store, table, where, section=section)


def _new_rows(store: Store, first: int, last: int, skip: Iterable[str]) -> Iterator[Part]:
    layout, child = store.layout, store.first_child(first)
    keys = store.scoped() | ({"sync_meta": "block_index"} if layout.is_indexer else {})
    older = events.backdated(store, first, last)
    for table in store.replicated():
        unknown = layout.is_indexer and table not in layout.known and store.catalog.has(table, "action_index")
        if key := keys.get(table, "action_index" if unknown else None):
            lowest = first if key == "block_index" else child
            yield from _backdated(store, table, [sql for name, sql in older if name == table], key, lowest)
            if lowest is not None:
                yield from _rows(store, table, f"t.{key} >= {lowest}", events.selected(table))
        elif (table in layout.lookups or table in layout.whole) and table not in skip:
            yield from _rows(store, table)


def _backdated(store: Store, table: str, queries: list[str], key: str, lowest: int | None) -> Iterator[Part]:
    seen = set()
    for names, rows in store.session.results(queries):
        part, fresh = store.part("tables", table, (names[1:], [row[1:] for row in rows])), []
        for row, at, *identity in zip(part.rows, *map(part.column, (key, *changes.IDENTITIES[table])), strict=True):
            if (lowest is None or at < lowest) and tuple(identity) not in seen:
                seen.add(tuple(identity))
                fresh.append(row)
        if fresh:
            yield part._replace(rows=fresh)


def _with_used_lookups(store: Store, first: int, last: int, changed: list[Queries]) -> Iterator[Part]:
    """Lookups come last in `tables`, when it is known which are used."""
    pools = events.Pools()

    def noted(parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            for column in events.id_columns(part.table, part.columns):
                pools.add(column, part.column(column))
            yield part

    yield from noted(_new_rows(store, first, last, skip=(*store.layout.lookups, *store.layout.whole)))
    later = list(noted(part for queries in changed for part in _run(store, queries)))
    for table in filter(store.catalog.has, store.layout.lookups):
        used = pools.of(store, table)
        if table in store.layout.born:
            born = store.run(
                [f"SELECT t.id FROM {table} t WHERE t.block_index {changes.RANGE}"], first=first, last=last
            )
            used = used | {key for (key,) in born[0]}
        top = store.session.value(f"SELECT MAX(id) FROM {table}") or 0
        ids = sorted(key for key in used if key <= top)
        for at in range(0, len(ids), _IDS):
            yield from _rows(store, table, f"t.id IN ({numbers(ids[at : at + _IDS])})")
    yield from later


def page(store: Store, table: str, after: int, limit: int) -> Document:
    count, top = 0, None
    if exists := store.catalog.has(table, "id"):
        ids = f"SELECT id FROM {table} WHERE id > {after:d} ORDER BY id LIMIT {limit:d}"
        [(count, top)] = store.session.rows(f"SELECT COUNT(*), MAX(id) FROM ({ids}) t")
    top, more = after if top is None else top, count == limit
    query = f"SELECT * FROM {table} WHERE id > {after:d} AND id <= {top:d} ORDER BY id"
    fields = {"schema_version": store.layout.schema_version, "table": table, "max_id": top, "has_more": more}
    headers = _headers(store) | {"X-Max-Id": str(top), "X-Has-More": str(more).lower()}
    return Document(fields, store.parts("rows", table, query) if exists else [], ("rows",), headers)


def dispensers(store: Store, after: tuple[int, int] | None) -> Document:
    where = "TRUE" if after is None else "(tx_index, address_id) > ({:d}, {:d})".format(*after)
    rows = f"FROM dispensers WHERE {where} ORDER BY"
    exists = store.catalog.has("dispensers")
    last = store.session.rows(f"SELECT tx_index, address_id {rows} 1 DESC, 2 DESC LIMIT 1") if exists else []
    tx, address = last[0] if last else after or (None, None)
    fields = {"schema_version": store.layout.schema_version, "max_tx": tx, "max_addr": address, "has_more": False}
    parts = store.parts("rows", "dispensers", f"SELECT * {rows} tx_index, address_id") if exists else iter(())
    return Document(fields, parts, ("rows",), _headers(store) | {"X-Has-More": "false"})
