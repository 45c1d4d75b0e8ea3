from typing import Any

from django.db import migrations, models


def unlog(apps: Any, editor: Any) -> None:
    """These rows are written all the time, and are of no use after a crash."""
    for table in ["xchain_pace", "xchain_process"] if editor.connection.vendor == "postgresql" else ():
        editor.execute(f"ALTER TABLE {table} SET UNLOGGED")


class Migration(migrations.Migration):
    initial = True

    dependencies = [("indexer", "0001_evm_index")]  # which marks a database as ours

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=32)),
                ("subject", models.TextField()),
                ("severity", models.CharField(max_length=8)),
                ("summary", models.TextField()),
                ("since", models.DateTimeField()),
                ("state", models.CharField(help_text="pending, firing or resolved.", max_length=8)),
                ("delivered", models.BooleanField(default=False, help_text="Whether the webhook knows of this state.")),
            ],
        ),
        migrations.CreateModel(
            name="Pace",
            fields=[
                ("name", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("free_at", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="Process",
            fields=[
                (
                    "name",
                    models.CharField(
                        help_text="Also that of its PostgreSQL sessions.",
                        max_length=63,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("role", models.CharField(max_length=16)),
                ("label", models.TextField(help_text="Its host and process id; for a worker, its Celery node.")),
                ("details", models.JSONField(default=dict)),
                ("seen_at", models.DateTimeField()),
            ],
            options={
                "verbose_name_plural": "processes",
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "minute",
                    models.BigIntegerField(
                        help_text="Since 1970. All that is older than the charts is kept as minute 0."
                    ),
                ),
                ("counts", models.JSONField()),
            ],
        ),
        migrations.RunPython(unlog, migrations.RunPython.noop),
    ]
