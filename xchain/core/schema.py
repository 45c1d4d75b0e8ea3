"""Brings a database to this release's schema, unless it belongs to something else."""

from pathlib import Path

from django.core.management.sql import emit_post_migrate_signal
from django.db import DatabaseError, connection
from django.db.migrations.executor import MigrationExecutor

from xchain.core.database import exclusive, is_sqlite
from xchain.core.errors import XchainError, one_line

# Applied before any other, so it marks a database as ours even if the rest was interrupted.
_FIRST_MIGRATION = ("indexer", "0001_evm_index")


def prepare(*, logins: bool = False) -> None:
    """Migrate the index's tables and, with `logins`, Django's own."""
    _connect()
    with exclusive("schema"):
        executor = MigrationExecutor(connection)
        _refuse_foreign(executor)
        if is_sqlite():
            with connection.cursor() as cursor:
                cursor.execute("PRAGMA page_size=8192")
                cursor.execute("PRAGMA journal_mode=WAL")
        leaves = executor.loader.graph.leaf_nodes()
        ours = [leaf for leaf in leaves if leaf[0] in (_FIRST_MIGRATION[0], "sync", "xchain")]
        if executor.migration_plan(ours):
            executor.migrate(ours)
            executor.loader.build_graph()
        if logins and executor.migration_plan(leaves):
            executor.migrate(leaves)
            emit_post_migrate_signal(verbosity=0, interactive=False, db=connection.alias)


def _connect() -> None:
    name = connection.settings_dict["NAME"]
    try:
        with connection.wrap_database_errors:
            if not is_sqlite():
                # The pool would hide the cause behind a time-out.
                connection.Database.connect(**connection.get_connection_params()).close()  # type: ignore[attr-defined]
            elif not Path(name).exists():
                Path(name).touch(mode=0o600)  # it will hold node URLs
        connection.ensure_connection()
    except (DatabaseError, OSError) as error:
        raise XchainError(f"cannot open the database {name}: {one_line(error)}") from None


def _refuse_foreign(executor: MigrationExecutor) -> None:
    name, applied = connection.settings_dict["NAME"], executor.loader.applied_migrations
    if _FIRST_MIGRATION not in applied:
        if tables := sorted(set(connection.introspection.table_names()) - {"django_migrations"}):
            raise XchainError(
                f"the database {name} holds another program's tables ({one_line(', '.join(tables), 100)}); "
                "nothing was changed. Point DATABASE_URL at an empty database"
            )
    elif unknown := sorted(set(applied) - set(executor.loader.disk_migrations)):
        raise XchainError(f"the database {name} was written by a newer xchain ({'.'.join(unknown[0])}); upgrade")
