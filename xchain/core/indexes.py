"""Drops and builds the secondary indexes that models declare. Built last, they cost a fraction."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from django.db import connection, models

from xchain.core.database import exclusive, is_sqlite, writing
from xchain.core.workers import cores

Tables = Sequence[type[models.Model]]


def missing(tables: Tables) -> list[tuple[type[models.Model], models.Index]]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT name FROM sqlite_master WHERE type = 'index'"
            if is_sqlite()
            else "SELECT relname FROM pg_class WHERE relkind = 'i' AND pg_table_is_visible(oid)"
        )
        present = {name for (name,) in cursor.fetchall()}
    return [(model, index) for model in tables for index in model._meta.indexes if index.name not in present]


def drop_if_empty(tables: Tables) -> None:
    if any(model._default_manager.exists() for model in tables):
        return
    with exclusive("indexes"), writing(), connection.cursor() as cursor:
        for model in tables:
            for index in model._meta.indexes:
                cursor.execute(f"DROP INDEX IF EXISTS {connection.ops.quote_name(index.name)}")


def build(tables: Tables) -> None:
    """Build those that are missing. Threads do the work, so that Ctrl-C is heard meanwhile."""
    running: set[Any] = set()

    def create(statement: str) -> None:
        try:
            with connection.cursor() as cursor:
                running.add(cursor.connection)
                if is_sqlite():
                    # Each sorting thread takes as much memory as the cache.
                    cursor.execute(f"PRAGMA threads={min(cores(), 4)}")
                    cursor.execute("PRAGMA cache_size=-8192")
                else:
                    # Several builds at once cost less than several workers on each.
                    cursor.execute("SET maintenance_work_mem = '128MB'; SET max_parallel_maintenance_workers = 0")
                cursor.execute(statement)
        finally:
            connection.close()

    with exclusive("indexes"), ThreadPoolExecutor(1 if is_sqlite() else min(cores(), 8)) as threads:
        editor = connection.schema_editor()
        try:
            list(threads.map(create, [str(index.create_sql(model, editor)) for model, index in missing(tables)]))
        except KeyboardInterrupt:
            for session in running:
                _cancel(session)
            raise


def _cancel(session: Any) -> None:
    with suppress(connection.Database.Error):  # type: ignore[attr-defined]  # it had finished
        session.interrupt() if is_sqlite() else session.cancel_safe()
