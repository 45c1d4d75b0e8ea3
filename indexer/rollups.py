"""Writes the tables of statistics. Callers hold the stage's lock."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import QuerySet

from indexer.models import Chain
from indexer.models.statistics import DAY, MINUTE, ActiveAddress, EventCount, OfBucket, Rollup
from indexer.tally import Event, Figures, Totals
from xchain.core import bulk
from xchain.core.database import is_sqlite

TABLES: tuple[type[OfBucket], ...] = (Rollup, ActiveAddress, EventCount)

_AT_ONCE = 5000
# Both give the columns `key`, from 0, and `value`.
_JSON_EACH = "json_each('[' || :values || ']')"
_UNNEST = (
    "(SELECT n::int - 1 AS key, value::bigint FROM unnest(string_to_array(:values, ',')) WITH ORDINALITY t(value, n)) t"
)
_CHUNK_SECONDS = {Rollup: 365 * DAY, ActiveAddress: 7 * DAY, EventCount: 7 * DAY}


class Bucket(NamedTuple):
    chain_id: int  # the ordinal, as Django names the column
    period: int
    start: int

    def rows(self, model: type[OfBucket]) -> QuerySet[Any]:
        return model._default_manager.filter(**self._asdict())


class Stored(NamedTuple):
    active_addresses: int
    totals: Totals


def read(rows: QuerySet[Rollup]) -> dict[int, Stored]:
    """Rollups of one period, by their start."""
    columns = rows.values_list("start", "active_addresses", *Totals._fields)
    return {start: Stored(active, Totals(*totals)) for start, active, *totals in columns}


def among(model: type[OfBucket], chain: Chain, period: int, starts: Collection[int]) -> Iterator[QuerySet[Any]]:
    """The rows of these buckets, in parts that one statement can name."""
    listed = list(starts)
    for at in range(0, len(listed), _AT_ONCE):
        yield model._default_manager.filter(chain=chain, period=period, start__in=listed[at : at + _AT_ONCE])


def insert(new: Sequence[tuple[Bucket, Figures]]) -> None:
    bulk.insert(Rollup, [(*bucket, len(own.addresses), *own.totals) for bucket, own in new])
    longer = [(bucket, own.addresses) for bucket, own in new if bucket.period != MINUTE]
    events = [(bucket, own.events) for bucket, own in new]
    if is_sqlite():
        for bucket, addresses in longer:
            add_addresses(bucket, addresses, may_be_earlier=False)
        for bucket, counts in events:
            add_events(bucket, counts)
    else:  # COPY is quicker still, and takes all buckets at once
        bulk.insert(ActiveAddress, [(*bucket, a, own[a]) for bucket, own in longer for a in sorted(own)])
        bulk.insert(EventCount, [(*bucket, e[:20], e[20:], own[e]) for bucket, own in events for e in sorted(own)])


def update(bucket: Bucket, active_addresses: int, totals: Totals) -> None:
    bucket.rows(Rollup).update(active_addresses=active_addresses, **totals._asdict())


def add_addresses(bucket: Bucket, addresses: Mapping[bytes, int], *, may_be_earlier: bool) -> int:
    """Returns how many were new to the bucket."""
    new = _upsert(ActiveAddress, bucket, addresses, (20,), "NOTHING")
    if may_be_earlier:
        lower = "UPDATE SET first_block = excluded.first_block WHERE excluded.first_block < old_row.first_block"
        _upsert(ActiveAddress, bucket, addresses, (20,), lower)
    return new


def remove_addresses(bucket: Bucket, addresses: Collection[bytes], first: int) -> int:
    """Those of them that were not active before block `first`. Returns how many."""
    listed, later = list(addresses), bucket.rows(ActiveAddress).filter(first_block__gte=first)
    return sum(
        later.filter(address__in=listed[at : at + _AT_ONCE]).delete()[0] for at in range(0, len(listed), _AT_ONCE)
    )


def add_events(bucket: Bucket, events: Mapping[Event, int]) -> None:
    for size in set(map(len, events)):  # with a topic, and without
        alike = {event: count for event, count in events.items() if len(event) == size}
        _upsert(EventCount, bucket, alike, (20, size - 20), "UPDATE SET logs = old_row.logs + excluded.logs")


def remove_events(bucket: Bucket, events: Mapping[Event, int]) -> None:
    add_events(bucket, {event: -count for event, count in events.items()})
    contracts = list({event[:20] for event in events})
    for at in range(0, len(contracts), _AT_ONCE):
        bucket.rows(EventCount).filter(address__in=contracts[at : at + _AT_ONCE], logs=0).delete()


def _upsert(
    model: type[OfBucket], bucket: Bucket, rows: Mapping[bytes, int], sizes: tuple[int, ...], otherwise: str
) -> int:
    """A row's bytes are the rest of its key, in columns of these sizes. Returns how many rows changed.

    They go as one value, which SQL cuts up: binding each row would take as long as storing it.
    """
    if not rows:
        return 0
    ordered, statement = sorted(rows), _upserting(model, sizes, otherwise, is_sqlite())
    values = ",".join([str(rows[key]) for key in ordered])
    given = bucket._asdict() | {"packed": b"".join(ordered), "values": values}
    with connection.wrap_database_errors:
        if is_sqlite():
            return int(connection.connection.execute(statement, given).rowcount)
        from psycopg import Cursor  # Django's own cursor spells parameters out as text

        with Cursor(connection.connection) as cursor:
            return cursor.execute(statement, given, prepare=False).rowcount


@cache
def _upserting(model: type[OfBucket], sizes: tuple[int, ...], otherwise: str, on_sqlite: bool) -> str:
    names = [str(field.column) for field in model._meta.concrete_fields]
    starts = accumulate(sizes, initial=1)
    cut = [f"substr(:packed, key * {sum(sizes)} + {at}, {size})" for at, size in zip(starts, sizes, strict=False)]
    statement = (
        f"INSERT INTO {model._meta.db_table} AS old_row ({', '.join(names)}) "
        f"SELECT :chain_id, :period, :start, {', '.join(cut)}, value FROM {_JSON_EACH if on_sqlite else _UNNEST} "
        f"WHERE true ON CONFLICT ({', '.join(names[:-1])}) DO {otherwise}"
    )
    return statement if on_sqlite else re.sub(r"(?<!:):(\w+)", r"%(\1)s", statement)


def make_hypertables() -> None:
    """If the database has the TimescaleDB extension. It may be added at any time, so this is no migration."""
    if is_sqlite():
        return
    with connection.cursor() as cursor:
        cursor.execute("SELECT FROM pg_extension WHERE extname = 'timescaledb'")
        for model in TABLES if cursor.rowcount else ():
            cursor.execute(
                "SELECT create_hypertable(%s::regclass, by_range('start', %s::bigint), "
                "create_default_indexes => false, if_not_exists => true, migrate_data => true)",
                [model._meta.db_table, _CHUNK_SECONDS[model]],
            )
