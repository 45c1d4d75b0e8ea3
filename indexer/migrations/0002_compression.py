from typing import Any

from django.db import migrations


def use_lz4(apps: Any, editor: Any) -> None:
    """PostgreSQL's default compression takes a tenth of a backfill's time."""
    if editor.connection.vendor != "postgresql":
        return
    with editor.connection.cursor() as cursor:
        cursor.execute("ALTER TABLE indexer_trace ALTER COLUMN frames SET STORAGE EXTERNAL")  # compressed already
        cursor.execute("SELECT 'lz4' = ANY(enumvals) FROM pg_settings WHERE name = 'default_toast_compression'")
        if cursor.fetchone() == (True,):
            for table, column in (("transaction", "input"), ("transaction", "access_list"), ("log", "data")):
                cursor.execute(f"ALTER TABLE indexer_{table} ALTER COLUMN {column} SET COMPRESSION lz4")


class Migration(migrations.Migration):
    dependencies = [("indexer", "0001_evm_index")]
    operations = [migrations.RunPython(use_lz4, migrations.RunPython.noop)]
