"""Reduces an update to digests that honest sources share: lookups become their text, and local columns go."""

import hashlib
import os
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

from django.conf import settings

from sync.documents import encode
from sync.errors import Refused
from sync.mariadb import events
from sync.mariadb.catalog import Column
from sync.mariadb.layouts import MAPPED, OWN_COLUMNS, REWARD_IDENTITY, UNSHARED, lookup_of
from sync.mariadb.store import Store
from sync.mariadb.writing import integers, only
from sync.records import Claim, Part, Update

# Both sides of a comparison are hashed here, so a secret key makes a plain sum safe against chosen rows.
_KEY = os.urandom(16)
_EXACT_INTEGERS = 2**53


def is_shared(table: str, name: str, column: Column) -> bool:
    """Whether all honest sources have the same value there, once an id is read as its text."""
    if column.generated or column.automatic or column.kind == "time":
        return False
    if name in OWN_COLUMNS.get(table, ()) or name in UNSHARED.get(table, ()):
        return False
    if column.kind != "int" or not events.id_columns(table, [name]) or table == "mappings_actions":
        return True
    return lookup_of(name) is not None


def of(store: Store, update: Update, exact: bool) -> Claim:
    """Unless `exact`, only what xchain-sync carries faithfully is counted."""
    with SpooledTemporaryFile(2**22, dir=str(settings.HOME)) as spool:
        pools, count = events.Pools(), 0
        for part in update.parts:  # lookups may come before or after the rows that use them
            if part.table in store.layout.scoped or part.table in store.layout.lookups:
                for column in events.id_columns(part.table, part.columns):
                    pools.add(column, part.column(column))
                pickle.dump(part, spool)
                count += 1

        def parts() -> Iterator[Part]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(count))

        texts: dict[str, dict[int, Any]] = defaultdict(dict)
        for part in parts():
            if part.table in store.layout.lookups:
                used = pools.of(store, part.table)
                pairs = zip(integers(part, "id"), part.column(store.layout.lookups[part.table]), strict=True)
                texts[part.table].update(pair for pair in pairs if pair[0] in used)
        return _digest(
            store, update.last, (part for part in parts() if part.table in store.layout.scoped), texts, exact
        )


def _digest(store: Store, last: int, parts: Iterable[Part], texts: dict[str, dict[int, Any]], exact: bool) -> Claim:
    sums: dict[str, int] = defaultdict(int)
    latest: dict[str, dict[bytes, int]] = defaultdict(dict)
    top = [Part("tables", "index_transactions", ("id", "hash"), list(texts["index_transactions"].items()))]
    for part in parts:
        table = part.table
        if table in ("blocks", "transactions"):
            top.append(only(part, (height == last for height in part.column("block_index"))))
        if table not in store.catalog.tables or (part.section == "edited_rows" and not exact):
            continue
        in_place = table in store.layout.changing and table != "credits"
        # xchain-sync omits the lookups of `updated_rows`.
        rows = _shared_rows(store, part, texts, exact, with_ids=exact or not in_place)
        if in_place:
            key = REWARD_IDENTITY if table == "validator_rewards" else ("action_index",)
            for row in rows:
                by_row = table == "validator_rewards" and not exact
                latest[table][encode(row if by_row else [row.get(name) for name in key])] = _hash(row)
        else:
            sums[table] += sum(map(_hash, rows))
    sums |= {table: sum(rows.values()) for table, rows in latest.items()}
    if not (marks := events.marks_in(store.layout, top)):
        raise Refused(f"its rows do not include block {last}")
    digests = {table: f"{total % 2**128:032x}" for table, total in sums.items()}
    changing = {table: digests.pop(table) for table in store.layout.changing & digests.keys()}
    return Claim(marks[0], digests, changing)


def _hash(row: dict[str, Any]) -> int:
    return int.from_bytes(hashlib.blake2b(encode(row), digest_size=16, key=_KEY).digest())


def _shared_rows(
    store: Store, part: Part, texts: dict[str, dict[int, Any]], exact: bool, with_ids: bool
) -> list[dict[str, Any]]:
    def resolver(lookup: str | None) -> Callable[[Any], Any]:
        known = texts[lookup or ""]
        return lambda key: known.get(key) if type(key) is int else None

    columns: dict[str, Iterable[Any]] = {}
    for name, column in sorted(store.catalog.tables[part.table].items()):
        if not is_shared(part.table, name, column):
            continue
        values = part.column(name)
        if (part.table, name) == ("mappings_actions", "id"):
            if exact:  # xchain-sync may not send the lookup
                kinds = (MAPPED.get(kind) if type(kind) is int else None for kind in part.column("type_id"))
                columns[name] = [resolver(kind)(key) for kind, key in zip(kinds, values, strict=True)]
        elif column.kind == "int" and (lookup := lookup_of(name)):
            if with_ids:
                columns[name] = map(resolver(lookup), values)
        elif column.kind == "float" or (column.kind == "int" and not exact):
            least = 0 if column.kind == "float" else _EXACT_INTEGERS
            columns[name] = [float(v) if type(v) is int and least <= abs(v) < 2**1000 else v for v in values]
        elif exact or column.kind != "json":
            columns[name] = values
    # Without nulls, so that a source that has not yet got a new column still agrees.
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]
