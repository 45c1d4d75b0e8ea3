"""Writes the rows of new blocks. The caller holds the transaction, and verifies before it commits."""

import math
from collections.abc import Iterable

from sync.errors import LookupsDiffer, Refused
from sync.mariadb import changes, ledger, log, token_edits
from sync.mariadb.layouts import OWN_COLUMNS, REWARD_IDENTITY
from sync.mariadb.session import Duplicate, numbers, quote
from sync.mariadb.store import Store
from sync.records import Part, Row, Update
from xchain.core.errors import one_line

_PENDING_ACCOUNTS = 50_000


def integers(part: Part, column: str) -> list[int]:
    values = part.column(column)
    if set(map(type, values)) - {int}:
        raise Refused(f"a row of {one_line(part.table, 64)} has no whole number in {column}")
    return values


def only(part: Part, keep: Iterable[object]) -> Part:
    return part._replace(rows=[row for row, wanted in zip(part.rows, keep, strict=True) if wanted])


def matching(store: Store, columns: Iterable[str], values: Iterable[object], alias: str = "") -> str:
    return " AND ".join(
        f"{alias}{column} <=> {value if type(value) is int else store.session.text(value)}"
        for column, value in zip(columns, values, strict=True)
    )


def add_lookups(store: Store, part: Part, tip: int) -> None:
    """A row that is there already must be the same."""
    if part.table in store.layout.born:  # a later block's row may yet be orphaned, and its id used again
        part = only(part, (type(born) is not int or born <= tip for born in part.column("block_index")))
    sent = dict(zip(integers(part, "id"), part.rows, strict=True))
    if not store.catalog.has(part.table, *part.columns):
        store.insert(part)  # which names what is missing
    if not sent:
        return
    low, high = min(sent), max(sent)
    where = f"BETWEEN {low} AND {high}" if high - low < 2 * len(sent) else f"IN ({numbers(sent)})"
    at = part.columns.index("id")
    for row in store.session.rows(f"SELECT {','.join(map(quote, part.columns))} FROM {part.table} WHERE id {where}"):
        if (theirs := sent.pop(row[at], row)) != row:
            raise LookupsDiffer(f"{part.table} holds {one_line(row, 100)}, but the source sent {one_line(theirs, 100)}")
    try:
        store.insert(part._replace(rows=list(sent.values())))
        store.session.settle()
    except Duplicate as error:
        raise LookupsDiffer(f"{part.table}: {error}") from None


def replace_rows(store: Store, part: Part) -> None:
    """For tables that no block owns, where the source's present rows count."""
    store.insert(part, verb="REPLACE")


def drop_repeated_blocks(store: Store, first: int) -> None:
    template = (
        "DELETE a FROM blocks a JOIN blocks b ON b.block_index = a.block_index AND b.id > "
        "a.id WHERE a.block_index >= {first}"
    )
    store.run([template], first=first)


class Writer:
    def __init__(self, store: Store, update: Update, earlier: dict[str, dict[int, Row | None]] | None = None) -> None:
        """`earlier` collects what each row was before it was changed in place."""
        self._store, self._update, self._earlier = store, update, earlier
        self._balances = ledger.Balances(store)
        self._backdated: list[Part] = []
        self._highest: dict[str, int] = {}
        self._lowest: float = math.inf  # of the keys that are not heights
        self.rewards: list[Part] = []  # those of older blocks
        self._written: set[str] = set()
        self._ticks: set[int] = set()
        self.floors = self._tops() | {"block_index": update.first - 1}

    def _tops(self) -> dict[str, int]:
        parent, key = self._store.layout.parent
        rows = self._store.run([f"SELECT MAX(p.{key}) FROM {parent} p"])[0]
        top = -1 if not rows or rows[0][0] is None else rows[0][0]
        return dict.fromkeys(("action_index", "execution_index", "tx_index"), top) | {"block_index": self._update.last}

    def write(self) -> None:
        for part in self._update.parts:
            self._take(part)
            self._written.add(part.table)
        tops = self._tops()
        for column, highest in self._highest.items():
            if highest > tops[column]:
                raise Refused(f"a row has {column} {highest}, which is past {self._blocks}")
        if self._lowest < math.inf and self._lowest < (self._store.first_child(self._update.first) or 0):
            raise Refused(f"a row has the key {self._lowest}, which is before {self._blocks}")
        if self._store.layout.is_indexer:
            self._finish_indexer()

    @property
    def _blocks(self) -> str:
        return f"blocks {self._update.first} to {self._update.last}"

    def _take(self, part: Part) -> None:
        store, layout, table = self._store, self._store.layout, part.table
        if table == "tokens":
            self._ticks.update(tick for tick in part.column("tick_id") if type(tick) is int)
        if part.section in ("updated_rows", "edited_rows"):
            self._change(part)
        elif part.section == "backdated":
            self._backdated.append(part)
        elif part.section == "roots":
            replace_rows(store, part)
        elif table in layout.lookups:
            add_lookups(store, part, self._update.last)
        elif table == "validator_rewards" and layout.is_indexer:
            self._add_rewards(part)
        elif table in layout.scoped:
            self._add(part, layout.scoped[table])
        elif table in layout.whole:
            replace_rows(store, part)
        elif table == "sync_meta" and layout.is_indexer:
            fresh = only(part, (height >= self._update.first for height in integers(part, "block_index")))
            store.insert(fresh, verb="REPLACE", omit={"id"})
        elif layout.is_indexer and table not in layout.known and "action_index" in part.columns:
            if table not in self._written and store.catalog.has(table, "action_index"):  # no rollback empties it
                store.session.rows(f"DELETE FROM {quote(table)} WHERE action_index > {self.floors['action_index']}")
            self._add(part, "action_index")
        else:
            raise Refused(f"the table {one_line(table, 64)} does not belong in an update")

    def _add(self, part: Part, column: str) -> None:
        keys, floor = integers(part, column), self.floors[column]
        if min(keys) <= floor:
            if part.table != "credits":
                raise Refused(
                    f"a row of {one_line(part.table, 64)} has {column} {min(keys)}, which is before {self._blocks}"
                )
            self._backdated.append(only(part, (key <= floor for key in keys)))
            part = only(part, (key > floor for key in keys))
        self._note(column, keys)
        if column != "block_index":
            self._lowest = min([self._lowest, *(key for key in keys if key > floor)])
        if part.table == "actions":  # under an older block, an action would escape the hashes that are recomputed
            self._note("block_index", heights := integers(part, "block_index"))
            if min(heights) < self._update.first:
                raise Refused(f"an action has block_index {min(heights)}, which is before {self._blocks}")
        self._insert(part)

    def _note(self, column: str, keys: list[int]) -> None:
        self._highest[column] = max(self._highest.get(column, -1), *keys)

    def _insert(self, part: Part) -> None:
        self._store.insert(part, omit=OWN_COLUMNS.get(part.table, set()) & {"id"})
        if part.table in ledger.SIGNS and self._store.layout.is_indexer:
            rows = zip(*map(part.column, ("address_id", "tick_id", "amount")), strict=True)
            self._balances.move(rows, ledger.SIGNS[part.table])
            self._balances.write(above=_PENDING_ACCOUNTS)

    def _add_rewards(self, part: Part) -> None:
        if any(isinstance(value, list | dict) for name in REWARD_IDENTITY for value in part.column(name)):
            raise Refused("a row of validator_rewards has a list or an object in its key")
        self._note("block_index", heights := integers(part, "block_index"))
        self.rewards.append(only(part, (height < self._update.first for height in heights)))
        latest = dict(zip(zip(*map(part.column, REWARD_IDENTITY), strict=True), part.rows, strict=True))
        for identity in latest if self._store.catalog.has(part.table, *REWARD_IDENTITY) else ():
            self._store.session.rows(
                f"DELETE FROM validator_rewards WHERE {matching(self._store, REWARD_IDENTITY, identity)}"
            )
        self._insert(part._replace(rows=list(latest.values())))

    def _change(self, part: Part) -> None:
        store, table = self._store, part.table
        allowed = changes.UPDATED if part.section == "updated_rows" else changes.EDITED
        if not store.layout.is_indexer or table not in dict(allowed):
            raise Refused(f"rows of {one_line(table, 64)} do not change in place")
        key = "id" if table == "tokens" else "action_index"
        self._note("action_index", [value for value in part.column("action_index") if type(value) is int] or [-1])
        latest = dict(zip(integers(part, key), part.rows, strict=True))
        if store.catalog.has(table, key):
            if table == "tokens" and "issues" in self._written:
                token_edits.remember(store, list(latest), self.floors["action_index"], self._update.last)
            if self._earlier is not None:
                before = rows_by(store, table, latest)
                known = self._earlier.setdefault(f"{part.section} {table}", {})
                known.update({at: before.get(at) for at in latest if at not in known})
            if not store.catalog.tables[table][key].unique:
                store.session.rows(f"DELETE FROM {table} WHERE {key} IN ({numbers(latest)})")
        store.insert(part._replace(rows=list(latest.values())), upsert=True)

    def _finish_indexer(self) -> None:
        store, first = self._store, self._update.first
        for part in self._backdated:
            self._add_refunds(part)
        self._balances.write()
        drop_repeated_blocks(store, first)
        if "anchor_reward_reconcile_log" in self._written:
            joined = f"FROM anchor_reward_reconcile_log l JOIN validator_rewards v ON {changes.same_reward('l')}"
            store.run([f"DELETE v {joined} WHERE l.block_index >= {{first}}"], first=first)
        if self._written & ledger.OFFER_TABLES:
            ledger.settle_ownership(store, self._ticks | ledger.offered_ticks(store, self.floors["action_index"] + 1))
        log.match_blocks(store, first)

    def _add_refunds(self, part: Part) -> None:
        """No ledger hash covers a credit under an old action, so it must be an unstake's refund, and come once."""
        columns = changes.IDENTITIES["credits"]
        matured = [
            f"SELECT 1 {changes.refunds(table)} WHERE {{row}} AND u.cooldown_end_block {changes.RANGE}"
            for table in changes.COOLING
        ]
        for row, *identity in zip(part.rows, *(integers(part, column) for column in columns), strict=True):
            same = matching(self._store, columns, identity, "c.")
            if not self._store.run(["SELECT 1 FROM credits c WHERE {row}"], row=same)[0]:
                self._insert(part._replace(rows=[row]))
            if not any(self._store.run(matured, row=same, first=self._update.first, last=self._update.last)):
                raise Refused(f"a credit for the old action {identity[0]} is no refund that matures in {self._blocks}")


def rows_by(store: Store, table: str, keys: Iterable[int]) -> dict[int, Row]:
    key = "id" if table == "tokens" else "action_index"
    return {
        row[0]: row for row in store.session.rows(f"SELECT {key}, t.* FROM {table} t WHERE {key} IN ({numbers(keys)})")
    }
