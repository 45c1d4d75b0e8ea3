"""Holds stored rows to their blocks' hashes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from django.conf import settings

from sync.errors import Divergence
from sync.mariadb import changes, hashes, ledger, state_hash
from sync.mariadb.changes import RANGE
from sync.mariadb.store import Store
from sync.records import MAX_HEIGHT, Row

WINDOW = 500  # blocks in memory at once
RECOMPUTE = "local-recompute-divergence"

_ADDRESS = "(SELECT d.address FROM index_addresses d WHERE d.id = t.{})".format
_HASH = "(SELECT i.hash FROM index_transactions i WHERE i.id = b.{})".format
_TICK = "(SELECT k.tick FROM index_tickers k WHERE k.id = t.tick_id)"
_STATUS = "(SELECT s.status FROM index_statuses s WHERE s.id = t.status_id)"


def _of_blocks(table: str, columns: str, key: str = "action_index") -> str:
    """Through the table's own key, since most actions have no row in it."""
    return (
        f"SELECT STRAIGHT_JOIN a.block_index, {columns} FROM {table} t JOIN actions a ON a.action_index = t.{key} "
        f"WHERE t.{key} BETWEEN {{low}} AND {{high}} AND a.block_index {RANGE}"
    )


def _state(key: str, where: str) -> str:
    """The database groups and sorts, since one of the two orders is its own collation."""
    return (
        "SELECT t.block_index, t.contract_index, t.state_key, t.state_value FROM contract_state t WHERE t.id IN "
        f"(SELECT MAX(n.id) FROM contract_state n WHERE n.block_index {RANGE} AND n.block_index {where} "
        f"GROUP BY n.block_index, n.contract_index, {key.format('n')}) "
        f"ORDER BY t.block_index, t.contract_index, {key.format('t')}"
    )


_LEDGER = f"t.action_index, {_ADDRESS('address_id')}, {_TICK}, t.amount"
_MOVE = f"t.action_index, t.contract_index, {_ADDRESS('source_id')}, {_TICK}, t.amount, {_STATUS}"
_LISTS = [
    *((table, _of_blocks(table, _LEDGER)) for table in changes.LEDGER),
    ("actions", "SELECT a.block_index, a.action_index, a.tx_index, "
                "(SELECT i.action FROM index_actions i WHERE i.id = a.action_id) "
                f"FROM actions a WHERE a.block_index {RANGE}"),
    ("contracts", _of_blocks("contracts", f"t.action_index, {_ADDRESS('source_id')}, t.code_hash, {_STATUS}")),
    ("state", _state("{}.state_key", "< {binary}")),
    ("state", _state("CONVERT({}.state_key USING utf8mb4) COLLATE utf8mb4_bin", ">= {binary}")),
    ("executions", _of_blocks("contract_executions", f"t.action_index, t.contract_index, {_ADDRESS('caller_id')}, "
                                                     f"t.gas_used, {_STATUS}, t.emitted_count")),
    ("emissions", _of_blocks("contract_emissions", "t.execution_index, t.emitted_action, t.action_index, t.position",
                             "execution_index") + " ORDER BY t.execution_index, t.position"),
    *((table, _of_blocks(table, _MOVE)) for table in ("deposits", "withdrawals")),
    *(("refunds", f"SELECT a.block_index, {state_hash.REFUND_COLUMNS} {changes.refunds(table)} "
                  f"JOIN actions a ON a.action_index = u.action_index WHERE a.block_index {RANGE} "
                  "AND u.cooldown_end_block > a.block_index AND u.cooldown_end_block <= {tip}")
      for table in changes.COOLING),
]  # fmt: skip
_SORTED_BY_SQL = ("state", "emissions", "refunds")

# A row without its parent is in no block, and so under no hash.
_PARENTS = {
    "actions": ("block_index", "blocks", "block_index"),
    "transactions": ("block_index", "blocks", "block_index"),
    "contract_state": ("block_index", "blocks", "block_index"),
    "contract_emissions": ("execution_index", "contract_executions", "action_index"),
    "transaction_outputs": ("tx_index", "transactions", "tx_index"),
} | dict.fromkeys(
    (*changes.LEDGER, "contracts", "contract_executions", "deposits", "withdrawals"),
    ("action_index", "actions", "action_index"),
)
HASHED = frozenset((*_PARENTS, *changes.COOLING, "blocks", "balances"))


def everything(store: Store, report: Callable[[int, int], None] = lambda done, total: None) -> Iterator[Divergence]:
    if tip := store.tip():
        yield from blocks(store, 0, tip.height, report)
        yield from totals(store, tip.height)


def totals(store: Store, tip: int) -> Iterator[Divergence]:
    """All that `blocks` leaves to check."""
    yield from strays(store, tip)
    yield from state(store, tip)
    if store.layout.is_indexer and settings.SYNC.recompute:
        yield from ledger.check_balances(store, tip)


def blocks(
    store: Store, first: int, tip: int, report: Callable[[int, int], None] = lambda done, total: None
) -> Iterator[Divergence]:
    lowest = None
    for low, high in windows(store, first, tip):
        yield from window(store, low, high, tip)
        lowest = low if lowest is None else lowest
        report(high + 1 - lowest, tip + 1 - lowest)


def windows(store: Store, first: int, tip: int) -> Iterator[tuple[int, int]]:
    while first <= tip and settings.SYNC.recompute and (heights := store.heights(first, tip, WINDOW)):
        yield heights[0], heights[-1]
        first = heights[-1] + 1


def window(store: Store, first: int, last: int, tip: int) -> Iterator[Divergence]:
    names = store.layout.hashes
    columns = [*names.values(), *["previous_block_hash_id"] * (not store.layout.is_indexer)]
    headers = f"SELECT b.block_index, {', '.join(map(_HASH, columns))} FROM blocks b WHERE b.block_index {RANGE}"
    committed = {row[0]: row[1:] for row in store.run([headers], first=first - 1, last=last)[0]}
    lists = hashed_rows(store, first, last, tip) if store.layout.is_indexer else {}
    for height in sorted(committed.keys() - {first - 1}):
        before = committed.get(height - 1)
        if store.layout.is_indexer:
            previous = dict(zip(names, before, strict=True)) if before else None
            computed: Mapping[str, str | None] = hashes.block_hashes(height, lists.get(height, {}), previous)
            stored = dict(zip(names, committed[height], strict=True))
        else:
            own, parent = committed[height]
            computed = {"block_hash": own or "a hash", "previous_block_hash": before[0] if before else parent}
            stored = {"block_hash": own, "previous_block_hash": parent}
        if computed != stored:
            yield _mismatch(RECOMPUTE, height, computed, stored)


def hashed_rows(store: Store, first: int, last: int, tip: int) -> dict[int, dict[str, list[Row]]]:
    """By height, the lists that go into a block's hashes."""
    binary = min(store.consensus.activation("binary_state_keys"), MAX_HEIGHT)
    span = f"SELECT MIN(a.action_index + 0), MAX(a.action_index + 0) FROM actions a WHERE a.block_index {RANGE}"
    low, high = (value or 0 for value in (store.run([span], first=first, last=last)[0] or [(0, 0)])[0])
    results = store.run([sql for _, sql in _LISTS], first=first, last=last, tip=tip, binary=binary, low=low, high=high)
    content: dict[int, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for (name, _), rows in zip(_LISTS, results, strict=True):
        for row in rows:
            content[row[0]][name].append(row[1:])
    return {height: _prepared(lists) for height, lists in content.items()}


def _prepared(lists: dict[str, list[Row]]) -> dict[str, list[Row]]:
    if refunds := set(lists.get("refunds", ())):  # they came later, under the old action
        lists["credits"] = [row for row in lists["credits"] if row not in refunds]
    return {
        name: rows if len(rows) < 2 or name in _SORTED_BY_SQL else hashes.in_order(rows) for name, rows in lists.items()
    }


def state(store: Store, tip: int, announced: str | None = None) -> Iterator[Divergence]:
    if store.layout.is_indexer and settings.SYNC.check_state:
        rows = store.run([f"SELECT {_HASH('state_hash_id')} FROM blocks b WHERE b.block_index = {{tip}}"], tip=tip)[0]
        if claimed := {announced, *(row[0] for row in rows)} - {None}:
            computed = state_hash.compute(store, tip)
            for wrong in claimed - {computed}:
                yield _mismatch("state-hash-divergence", tip, {"state_hash": computed}, {"state_hash": wrong})


def strays(store: Store, tip: int, floors: Mapping[str, int] | None = None) -> Iterator[Divergence]:
    """With `floors`, only rows whose key is above its column's floor."""
    tables = [table for table in _PARENTS if table in store.layout.scoped]
    queries = [
        f"SELECT t.{key} FROM {table} t WHERE {f't.{key} > {{{key}}}' if floors else 'TRUE'} "
        f"AND NOT EXISTS (SELECT 1 FROM {parent} p WHERE p.{parent_key} = t.{key}) LIMIT 1"
        for table in tables
        for key, parent, parent_key in [_PARENTS[table]]
    ]
    for table, rows in zip(tables, store.run(queries, **floors or {}), strict=True):
        if rows and settings.SYNC.recompute:
            yield Divergence(RECOMPUTE, tip, f"{table} has a row in no block, with {_PARENTS[table][0]} {rows[0][0]}")


def _mismatch(
    reason: str, height: int, computed: Mapping[str, str | None], stored: Mapping[str, str | None]
) -> Divergence:
    wrong = [name for name in computed if computed[name] != stored[name]]
    mismatches = [{"field": name, "computed": computed[name], "committed": stored[name]} for name in wrong]
    return Divergence(reason, height, f"block {height}: the rows do not give its {' and '.join(wrong)}", mismatches)


def insist(faults: Iterator[Divergence]) -> None:
    for fault in faults:
        raise fault
