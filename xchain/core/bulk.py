"""Rows in and out of big tables as plain tuples, in the order of the model's fields."""

import io
import sqlite3
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from django.db import connection, models

from xchain.core import metrics, reading
from xchain.core.database import is_sqlite
from xchain.core.fields import SQLITE_MAX_INTEGER, JsonTextField, Uint256Field, json_text, sqlite_uint256

Row = reading.Row

# These change no value. Without an adapter, sqlite3 searches for one for every value, which doubles an insert's time.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), {}.get)  # type: ignore[arg-type]


class _Table(NamedTuple):
    target: str
    fields: Sequence["models.Field[Any, Any]"]
    json_columns: list[int]
    uint_columns: list[int]


@cache
def _describe(model: type[models.Model]) -> _Table:
    fields, quote = model._meta.concrete_fields, connection.ops.quote_name
    return _Table(
        f"{quote(model._meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)})",
        fields,
        [position for position, field in enumerate(fields) if isinstance(field, JsonTextField | models.JSONField)],
        [position for position, field in enumerate(fields) if isinstance(field, Uint256Field)],
    )


class Batch:
    """Rows on their way into one table. They are encoded as they are added, so that the transaction is short."""

    def __init__(self, model: type[models.Model], rows: Sequence[Row] = ()) -> None:
        self._table, self._name, self._count = _describe(model), model.__name__.lower(), 0
        self._rows: list[Row] = []
        self._copy: Any = None
        self._encoded = io.BytesIO()
        self.add(rows)

    def add(self, rows: Sequence[Row]) -> None:
        if not rows:
            return
        table = self._table
        self._count += len(rows)
        for column in table.json_columns:
            as_text = isinstance(table.fields[column], JsonTextField) or is_sqlite()
            if as_text and any(row[column] is not None for row in rows):
                rows = [(*row[:column], json_text(row[column]), *row[column + 1 :]) for row in rows]
        if self._copy is None and is_sqlite():
            self._rows += _narrowed(rows, table.uint_columns)
            return
        self._copy = self._copy or _encoder(table, self._encoded)
        write_row = self._copy.write_row
        for row in rows:
            write_row(row)

    def load(self) -> None:
        """Insert the rows, once, inside the caller's transaction. A duplicate key raises IntegrityError."""
        table = self._table
        metrics.loaded(self._name, self._count)
        with connection.cursor() as cursor, connection.wrap_database_errors:
            if self._rows:
                places = ", ".join("?" * len(table.fields))
                cursor.connection.executemany(f"INSERT INTO {table.target} VALUES ({places})", self._rows)
            elif self._copy:
                self._copy.finish(None)
                with cursor.copy(f"COPY {table.target} FROM STDIN (FORMAT BINARY)") as copy:
                    copy.write(self._encoded.getbuffer())


def _narrowed(rows: Sequence[Row], uint_columns: list[int]) -> Sequence[Row]:
    """With SQLite's form of every number that is too large for its integers."""
    changed = list(rows)
    for column in uint_columns:
        for index in [index for index, row in enumerate(rows) if (row[column] or 0) > SQLITE_MAX_INTEGER]:
            row = changed[index]
            changed[index] = (*row[:column], sqlite_uint256(row[column]), *row[column + 1 :])
    return changed


def _encoder(table: _Table, file: io.BytesIO) -> Any:
    from psycopg import Copy
    from psycopg.copy import FileWriter
    from psycopg.types.numeric import IntNumericBinaryDumper
    from psycopg.types.string import BytesBinaryDumper

    connection.ensure_connection()
    cursor = connection.connection.cursor()
    # By type name alone, psycopg picks dumpers that also take other Python types, and are slower.
    cursor.adapters.register_dumper(None, BytesBinaryDumper)
    cursor.adapters.register_dumper(None, IntNumericBinaryDumper)
    copy = Copy(cursor, binary=True, writer=FileWriter(file))
    copy.set_types([str(field.db_type(connection)).partition("(")[0] for field in table.fields])
    return copy


def read(model: type[models.Model], bounds: tuple[int, int]) -> list[Row]:
    """The rows whose keys lie within `bounds`, in key order."""
    return reading.values(model._default_manager.filter(pk__range=bounds).order_by("pk").values_list())


def read_plain(model: type[models.Model], bounds: tuple[int, int]) -> Sequence[Row]:
    """As `read`, but quicker, and as SQLite stores them: large numbers as 32 bytes, and JSON as text."""
    table, quote = _describe(model), connection.ops.quote_name
    names = [quote(str(field.column)) for field in table.fields]
    query = (
        f"SELECT {', '.join(names)} FROM {quote(model._meta.db_table)} WHERE id BETWEEN "
        f"{bounds[0]:d} AND {bounds[1]:d} ORDER BY id"
    )
    connection.ensure_connection()
    with connection.wrap_database_errors:
        if is_sqlite():
            return connection.connection.execute(query).fetchall()  # type: ignore[no-any-return]
        from psycopg import Cursor

        with Cursor(connection.connection) as cursor:
            reading.numbers_as_integers(cursor)
            return _narrowed(cursor.execute(query, prepare=False).fetchall(), table.uint_columns)


def insert(model: type[models.Model], rows: Sequence[Row]) -> None:
    Batch(model, rows).load()


def fetch(model: type[models.Model], keys: Sequence[bytes | int], *columns: str) -> dict[Any, Row]:
    """The named columns of the rows that exist, by key. The ORM would take longer to list the keys than this to run."""
    fields = [model._meta.get_field(column) for column in columns]
    names = "".join(f", {connection.ops.quote_name(str(field.column))}" for field in fields)  # type: ignore[union-attr]
    rows = _by_keys(model, f"SELECT {{key}}{names}", keys)
    if not rows:
        return {}
    found, *parts = zip(*rows, strict=True)
    for at, field in enumerate(fields):
        if isinstance(field, Uint256Field):
            parts[at] = tuple(map(field.from_db_value, parts[at]))
    return dict(zip(found, zip(*parts, strict=True) if parts else [()] * len(found), strict=True))


def delete(model: type[models.Model], keys: Sequence[bytes | int]) -> None:
    _by_keys(model, "DELETE", keys)


def _by_keys(model: type[models.Model], verb: str, keys: Sequence[bytes | int]) -> list[Row]:
    key, table = map(connection.ops.quote_name, (str(model._meta.pk.column), model._meta.db_table))
    start, rows = f"{verb.format(key=key)} FROM {table} WHERE {key}", []
    connection.ensure_connection()
    with connection.wrap_database_errors:
        if is_sqlite():
            for at in range(0, len(keys), 5000):
                some = keys[at : at + 5000]
                rows += connection.connection.execute(f"{start} IN ({','.join('?' * len(some))})", some)
        elif keys:
            from psycopg import Cursor  # Django's own cursor spells parameters out as text

            with Cursor(connection.connection) as cursor:
                cursor.execute(f"{start} = ANY(%b)", [list(keys)], binary=True, prepare=False)
                rows = cursor.fetchall() if cursor.description else []
    return rows
