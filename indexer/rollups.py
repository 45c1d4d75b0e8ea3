"""Writes the tables of statistics. Callers hold the stage's lock."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from django.db import connection
from django.db.models import QuerySet

from indexer.models import Chain
from indexer.models.statistics import DAY, MINUTE, ActiveAddress, EventCount, OfBucket, Rollup
from indexer.tally import Event, Tally, Totals
from xchain.core import bulk
from xchain.core.database import is_sqlite

TABLES: tuple[type[OfBucket], ...] = (Rollup, ActiveAddress, EventCount)

_AT_ONCE = 5000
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


def insert(new: Sequence[tuple[Bucket, Tally]]) -> None:
    bulk.insert(Rollup, [(*bucket, len(own.addresses), *own.totals) for bucket, own in new])
    longer = [(bucket, own) for bucket, own in new if bucket.period != MINUTE]
    bulk.insert(ActiveAddress, [bucket + row for bucket, own in longer for row in _address_rows(own.addresses)])
    bulk.insert(EventCount, [bucket + row for bucket, own in new for row in _event_rows(own.events)])


def update(bucket: Bucket, active_addresses: int, totals: Totals) -> None:
    bucket.rows(Rollup).update(active_addresses=active_addresses, **totals._asdict())


def add_addresses(bucket: Bucket, addresses: Mapping[bytes, int], *, may_be_earlier: bool) -> int:
    """Returns how many were new to the bucket."""
    rows = _address_rows(addresses)
    new = _upsert(ActiveAddress, bucket, rows, "NOTHING")
    if may_be_earlier:
        lower = "UPDATE SET first_block = excluded.first_block WHERE excluded.first_block < old_row.first_block"
        _upsert(ActiveAddress, bucket, rows, lower)
    return new


def remove_addresses(bucket: Bucket, addresses: Collection[bytes], first: int) -> int:
    """Those of them that were not active before block `first`. Returns how many."""
    listed, later = list(addresses), bucket.rows(ActiveAddress).filter(first_block__gte=first)
    return sum(
        later.filter(address__in=listed[at : at + _AT_ONCE]).delete()[0] for at in range(0, len(listed), _AT_ONCE)
    )


def add_events(bucket: Bucket, events: Mapping[Event, int]) -> None:
    _upsert(EventCount, bucket, _event_rows(events), "UPDATE SET logs = old_row.logs + excluded.logs")


def remove_events(bucket: Bucket, events: Mapping[Event, int]) -> None:
    add_events(bucket, {event: -count for event, count in events.items()})
    contracts = list({event[:20] for event in events})
    for at in range(0, len(contracts), _AT_ONCE):
        bucket.rows(EventCount).filter(address__in=contracts[at : at + _AT_ONCE], logs=0).delete()


def _address_rows(addresses: Mapping[bytes, int]) -> list[bulk.Row]:
    return [(address, addresses[address]) for address in sorted(addresses)]


def _event_rows(events: Mapping[Event, int]) -> list[bulk.Row]:
    return [(event[:20], event[20:], events[event]) for event in sorted(events)]


def _upsert(model: type[OfBucket], bucket: Bucket, rows: list[bulk.Row], otherwise: str) -> int:
    """`rows` leave out the bucket, and end in the one column that is no part of the key. Returns how many changed."""
    if not rows:
        return 0
    names = [str(field.column) for field in model._meta.concrete_fields]
    into = f"INSERT INTO {model._meta.db_table} AS old_row ({', '.join(names)})"
    conflict = f"ON CONFLICT ({', '.join(names[:-1])}) DO {otherwise}"
    fixed, width = ", ".join(f"{part:d}" for part in bucket), len(rows[0])
    with connection.wrap_database_errors:
        if is_sqlite():
            statement = f"{into} VALUES ({fixed}{', ?' * width}) {conflict}"
            return int(connection.connection.executemany(statement, rows).rowcount)
        from psycopg import Cursor  # Django's own cursor spells parameters out as text

        with Cursor(connection.connection) as cursor:
            statement = f"{into} SELECT {fixed}, * FROM unnest({', '.join(['%b'] * width)}) {conflict}"
            return cursor.execute(statement, list(map(list, zip(*rows, strict=True))), prepare=False).rowcount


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
