"""Block events: built for many blocks with one query a table, and read back by a client."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from sync import documents
from sync.errors import Refused
from sync.mariadb import changes, log
from sync.mariadb.consensus import Consensus
from sync.mariadb.layouts import Layout
from sync.mariadb.session import numbers
from sync.mariadb.store import Store, make_marks
from sync.mariadb.writing import integers, only
from sync.records import Json, Mark, Part, Stream, Update

_ROOTS = ("balances_root", "block_merkle_root", "state_root")
_MORE_ROOTS = ("stakes_root", "contract_state_root")  # with these a replica can store the whole row
_SECTIONS = {"data": "tables", "updated_rows": "updated_rows", "edited_rows": "edited_rows"}
_HASH_ID = "hash_id"

Tables = dict[str, list[Json]]


def changed(store: Store, rules: list[tuple[str, str]], first: int, last: int) -> dict[str, str]:
    """For each table, SQL that selects `height` and `k` by all of its rules."""
    found: dict[str, list[str]] = defaultdict(list)
    for table, template in rules if store.layout.is_indexer else []:
        if store.catalog.fits(template) and store.catalog.has(table, changes.key_of(table)):
            found[table].append(template.format(first=first, last=last, delay=store.consensus.delay))
    return {table: " UNION ".join(selects) for table, selects in found.items()}


def backdated(store: Store, first: int, last: int) -> list[tuple[str, str]]:
    rules = changes.BACKDATED if store.layout.is_indexer else []
    return [(table, sql.format(first=first, last=last)) for table, sql in rules if store.catalog.fits(sql)]


def id_columns(table: str, columns: Iterable[str]) -> list[str]:
    return [name for name in columns if name.endswith("_id") or (name == "id" and table.startswith("mappings_"))]


class Pools:
    """The lookup ids that some rows may use. As in xchain-sync, one pool serves all tables but that of hashes."""

    def __init__(self) -> None:
        self.hashes: set[Any] = set()
        self.others: set[Any] = set()

    def add(self, column: str, values: Iterable[Any]) -> None:
        (self.hashes if column.endswith(_HASH_ID) else self.others).update(v for v in values if type(v) is int)

    def of(self, store: Store, table: str) -> set[int]:
        if table == "index_transactions":
            return self.hashes
        return self.others | self.hashes if store.layout.is_indexer else self.others


class _Builder:
    def __init__(self, store: Store, marks: Sequence[Mark]) -> None:
        self.store, self.first, self.last = store, marks[0].height, marks[-1].height
        self.blocks: dict[int, dict[str, Tables]] = {
            mark.height: {section: defaultdict(list) for section in _SECTIONS} for mark in marks
        }
        self.roots: dict[int, Json] = {}

    def _fetch(self, queries: Sequence[tuple[str, str]]) -> Iterator[list[Json]]:
        results = self.store.session.results([sql for _, sql in queries])
        for (table, _), result in zip(queries, results, strict=True):
            yield self.store.part("", table, result).objects() if result[1] else []

    def _fetch_with_heights(self, queries: Sequence[tuple[str, str]]) -> Iterator[tuple[str, dict[str, Tables], Json]]:
        results = self.store.session.results([sql for _, sql in queries])
        for (table, _), (names, rows) in zip(queries, results, strict=True):
            objects = self.store.part("", table, (names[1:], [row[1:] for row in rows])).objects()
            for row, fields in zip(rows, objects, strict=True):
                if block := self.blocks.get(int(row[0])):  # a UNION of signed and unsigned gives a DECIMAL
                    yield table, block, fields

    def add_scoped(self) -> None:
        parent, key = self.store.layout.parent
        within = f"block_index BETWEEN {self.first} AND {self.last}"
        owners: dict[int, int] = dict(
            self.store.session.rows(f"SELECT {key}, block_index FROM {parent} WHERE {within}")
        )
        tables = self.store.scoped() if owners else self.store.scoped("block_index")
        owned = f"BETWEEN {min(owners, default=0)} AND {max(owners, default=0)}"
        queries = [
            (
                table,
                f"SELECT {selected(table)} FROM {table} t WHERE "
                f"{within if column == 'block_index' else f'{column} {owned}'}",
            )
            for table, column in tables.items()
        ]
        for (table, column), rows in zip(tables.items(), self._fetch(queries), strict=True):
            for row in rows:
                if block := self.blocks.get(row[column] if column == "block_index" else owners.get(row[column], -1)):
                    block["data"][table].append(row)
        if owners and self.store.layout.is_indexer:
            self._hold_back_refunds(owners)

    def _hold_back_refunds(self, owners: dict[int, int]) -> None:
        """They belong to the event of the block in which they mature."""
        identity = changes.IDENTITIES["credits"]
        queries = [
            f"SELECT c.action_index, c.address_id, c.tick_id {changes.refunds(table)} "
            f"WHERE u.action_index {changes.RANGE} AND u.cooldown_end_block > u.block_index"
            for table in changes.COOLING
        ]
        refunds = set(chain.from_iterable(self.store.run(queries, first=min(owners), last=max(owners))))
        for height in {owners.get(refund[0], -1) for refund in refunds} & self.blocks.keys():
            data = self.blocks[height]["data"]
            data["credits"] = [row for row in data["credits"] if tuple(map(row.get, identity)) not in refunds]
            if not data["credits"]:
                del data["credits"]

    def add_older(self) -> None:
        for table, block, row in self._fetch_with_heights(backdated(self.store, self.first, self.last)):
            identity, rows = changes.IDENTITIES[table], block["data"][table]
            if not any(all(other[column] == row[column] for column in identity) for other in rows):
                rows.append(row)
        for section, rules in (("updated_rows", changes.UPDATED), ("edited_rows", changes.EDITED)):
            queries = [
                (table, f"SELECT c.height, t.* FROM (SELECT DISTINCT * FROM ({sql}) u) c "
                        f"STRAIGHT_JOIN {table} t ON t.{changes.key_of(table)} = c.k")
                for table, sql in changed(self.store, rules, self.first, self.last).items()
            ]  # fmt: skip
            for table, block, row in self._fetch_with_heights(queries):
                if section == "updated_rows" or row not in chain(*(block[s].get(table, ()) for s in _SECTIONS)):
                    block[section][table].append(row)

    def add_lookups(self) -> None:
        store, pools, every = self.store, {height: Pools() for height in self.blocks}, Pools()
        for height, block in self.blocks.items():
            for table, rows in chain.from_iterable(tables.items() for tables in block.values()):
                for column in id_columns(table, rows[0]):
                    pools[height].add(column, [row[column] for row in rows])
            every.hashes |= pools[height].hashes
            every.others |= pools[height].others
        keys = dict.fromkeys(store.layout.lookups, "id") | (
            {} if store.layout.is_indexer else {"pubkeys": "address_id"}
        )
        queries = [
            (table, used_lookups(store, table, key, every.of(store, table), self.first, self.last))
            for table, key in keys.items()
            if store.catalog.has(table, key)
        ]
        for (table, _), rows in zip(queries, self._fetch(queries), strict=True):
            by_key = {row[keys[table]]: row for row in rows}
            born = defaultdict(set)
            for key, row in by_key.items():
                born[row.get("block_index")].add(key)
            for height, block in self.blocks.items() if rows else ():
                if wanted := by_key.keys() & pools[height].of(store, table) | born[height]:
                    block["data"][table] = [by_key[key] for key in sorted(wanted)]

    def add_roots(self) -> None:
        store = self.store
        if store.catalog.has("state_tree_roots", "chain", "network", "block_index"):
            ours = (
                f"chain = {store.session.text(store.consensus.ticker)} AND network = "
                f"{store.session.text(store.stream.network)}"
            )
            query = f"SELECT * FROM state_tree_roots WHERE {ours} AND block_index BETWEEN {self.first} AND {self.last}"
            self.roots = {row["block_index"]: row for row in next(self._fetch([("state_tree_roots", query)]))}


def selected(table: str) -> str:
    return "t.execution_index, t.emitted_action, t.action_index, t.position" if table == "contract_emissions" else "t.*"


def used_lookups(store: Store, table: str, key: str, ids: Iterable[int], first: int, last: int) -> str:
    """With the block's new addresses and tickers, which its state hash covers whether or not a row uses them."""
    query = f"SELECT * FROM {table} WHERE {key} IN ({numbers(ids)})"
    if table in store.layout.born and store.catalog.has(table, "block_index"):
        query += f" OR block_index BETWEEN {first} AND {last}"
    return query


def build(store: Store, marks: Sequence[Mark], tip: int) -> list[Json]:
    builder = _Builder(store, marks)
    builder.add_scoped()
    builder.add_older()
    builder.add_lookups()
    builder.add_roots()
    events = []
    for mark in marks:
        block, roots = builder.blocks[mark.height], builder.roots.get(mark.height, {})
        fields = {"schema_version": store.layout.schema_version, "block_index": mark.height, "block_time": mark.time}
        event: Json = fields | {"data": block["data"]} | mark.hashes
        if store.layout.is_indexer:
            entry = dict(zip(log.ENTRY, (mark.height, mark.time, *mark.hashes.values()), strict=True))
            event["data"] = {"sync_meta": [entry]} | block["data"]
            hashes = {row["id"]: row["hash"] for row in block["data"].get("index_transactions", ())}
            event["state_hash"] = hashes.get(block["data"]["blocks"][-1].get("state_hash_id"))
            event |= {name: roots.get(name) for name in _ROOTS} | {
                name: roots[name] for name in _MORE_ROOTS if roots.get(name)
            }
            if mark.height != tip:  # rows that change in place are already past this block
                event |= {"state_hash": None, "state_root": None}
            event |= {section: block[section] for section in ("updated_rows", "edited_rows") if block[section]}
        events.append(event)
    return events


def narrow(layout: Layout, event: Json) -> Json:
    kept = {
        name: {t: rows for t, rows in event[name].items() if t in layout.infra}
        for name in ("data", "updated_rows")
        if name in event
    }
    return {name: value for name, value in event.items() if name != "edited_rows"} | kept | {"sync_mode": "infra-only"}


def parse(stream: Stream, layout: Layout, event: Json) -> Update:
    height = event["block_index"]
    check_version(layout, event.get("schema_version", layout.schema_version))
    parts = []
    for name, section in _SECTIONS.items():
        if not isinstance(tables := event.get(name) or {}, dict):
            raise Refused(f"the {name} of block {height} is not an object")
        parts += [documents.to_part(section, table, rows) for table, rows in tables.items() if rows != []]
    marks = marks_in(layout, parts)
    announced = Mark(height, event.get("block_time"), {name: event.get(name) for name in layout.hashes})
    if len(marks) != 1 or marks[0].differences(announced):
        raise Refused(f"the rows of block {height} are not those of the block that its event announces")
    parent, state = (value if isinstance(value := event.get(name), str) else None for name in ("parent", "state_hash"))
    update = Update(height, height, parts, True, parent, state, marks[0])
    if layout.is_indexer:
        state_id = next(part for part in parts if part.table == "blocks").column("state_hash_id")[-1]
        update.settled = event["source_height"] == height if "source_height" in event else bool(state or not state_id)
        update.parts = [*_split_credits(parts), *_implied(stream, event, state_id)]
    return update


def check_version(layout: Layout, version: object) -> None:
    if version != layout.schema_version or type(version) is not int:
        said = version if type(version) is int else "no valid"
        raise Refused(f"it sends {said} as its schema version, and this release reads {layout.schema_version}")


def _split_credits(parts: list[Part]) -> Iterator[Part]:
    """Done for each event, since merged with others a backdated credit would look like any other."""
    actions = {key for part in parts if part.table == "actions" for key in integers(part, "action_index")}
    for part in parts:
        if (part.section, part.table) == ("tables", "credits") and not actions >= set(
            keys := integers(part, "action_index")
        ):
            yield only(part, (key not in actions for key in keys))._replace(section="backdated")
            part = only(part, (key in actions for key in keys))
        if part.rows:
            yield part


def _implied(stream: Stream, event: Json, state_id: object) -> Iterator[Part]:
    if event.get("state_hash") and state_id:  # xchain-sync leaves this row out
        yield Part("tables", "index_transactions", ("id", "hash"), [(state_id, event["state_hash"])])
    if all(isinstance(event.get(name), str) for name in _ROOTS):
        row = {
            "chain": Consensus(stream).ticker,
            "network": stream.network,
            "block_index": event["block_index"],
            "stakes_root": "",
        }
        row |= {name: event[name] for name in (*_ROOTS, *_MORE_ROOTS) if name in event}
        yield documents.to_part("roots", "state_tree_roots", [row])


def merge(updates: Sequence[Update]) -> Update:
    """One write a table. A later change must come after the row that it changes, and after earlier changes."""
    rows: dict[tuple[str, str, tuple[str, ...]], list[Any]] = defaultdict(list)
    edits: list[Part] = []
    for part in chain.from_iterable(update.parts for update in updates):
        if part.table == "tokens" and part.section != "tables":
            if edits and edits[-1][:3] == part[:3]:
                edits[-1].rows.extend(part.rows)
            else:
                edits.append(part._replace(rows=list(part.rows)))
        else:
            rows[part.section, part.table, part.columns] += part.rows
    parts = sorted((Part(*key, held) for key, held in rows.items()), key=lambda part: part.section != "tables")
    first, last = updates[0], updates[-1]
    return Update(first.first, last.last, parts + edits, last.settled, first.parent, last.state_hash, last.mark)


def marks_in(layout: Layout, parts: Iterable[Part]) -> list[Mark]:
    blocks: list[Any] = []
    transactions: list[Any] = []
    texts: dict[Any, Any] = {}
    for part in parts:
        if part.section == "tables" and part.table == "blocks":
            others = map(part.column, ("block_time", *layout.hashes.values()))
            blocks += zip(integers(part, "block_index"), *others, strict=True)
        elif part.section == "tables" and part.table == "transactions":
            transactions += zip(
                integers(part, "block_index"), integers(part, "tx_index"), part.column("tx_hash_id"), strict=True
            )
        elif part.section == "tables" and part.table == "index_transactions":
            texts.update(zip(integers(part, "id"), part.column("hash"), strict=True))

    def text(key: object) -> Any:
        return texts.get(key) if type(key) is int else None

    return make_marks(
        layout.hashes,
        sorted(((height, time, *map(text, ids)) for height, time, *ids in blocks), key=lambda row: row[0]),
        [(height, position, text(key)) for height, position, key in transactions],
    )
