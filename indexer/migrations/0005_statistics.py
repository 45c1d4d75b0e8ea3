from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import xchain.core.fields


def cluster_by_key(apps: Any, editor: Any) -> None:
    """SQLite would otherwise keep each row twice: by its rowid, and in the index of its key."""
    if editor.connection.vendor != "sqlite":
        return
    with editor.connection.cursor() as cursor:
        for table in ("indexer_activeaddress", "indexer_eventcount", "indexer_rollup"):
            cursor.execute("SELECT sql FROM sqlite_master WHERE name = %s", [table])
            (statement,) = cursor.fetchone()
            cursor.execute(f"DROP TABLE {table}")
            cursor.execute(f"{statement} WITHOUT ROWID")


def keep_core_only(apps: Any, editor: Any) -> None:
    """`--core-only` is remembered as the names of all stages."""
    for chain in apps.get_model("indexer", "Chain").objects.all():
        if set(chain.skipped) >= {"tokens", "balances", "contracts", "sourcify", "decoding", "4byte", "traces"}:
            chain.skipped = list(dict.fromkeys([*chain.skipped, "topics", "statistics", "search"]))
            chain.save(update_fields=["skipped"])


class Migration(migrations.Migration):
    dependencies = [
        ("indexer", "0004_topics_terms_tallies"),
    ]

    operations = [
        migrations.CreateModel(
            name="ActiveAddress",
            fields=[
                ("period", models.IntegerField(help_text="The bucket's length in seconds.")),
                ("start", models.BigIntegerField(help_text="Unix time.")),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "chain",
                        "period",
                        "start",
                        "address",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("address", xchain.core.fields.BytesField()),
                (
                    "first_block",
                    models.BigIntegerField(
                        help_text="Reorgs take blocks from the top, so it stays while this one does."
                    ),
                ),
                (
                    "chain",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="indexer.chain",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EventCount",
            fields=[
                ("period", models.IntegerField(help_text="The bucket's length in seconds.")),
                ("start", models.BigIntegerField(help_text="Unix time.")),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "chain",
                        "period",
                        "start",
                        "address",
                        "topic0",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("address", xchain.core.fields.BytesField()),
                ("topic0", xchain.core.fields.BytesField(help_text="Empty for logs without topics.")),
                ("logs", models.BigIntegerField()),
                (
                    "chain",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="indexer.chain",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("period", models.IntegerField(help_text="The bucket's length in seconds.")),
                ("start", models.BigIntegerField(help_text="Unix time.")),
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "chain", "period", "start", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("active_addresses", models.BigIntegerField()),
                ("first_block", models.BigIntegerField()),
                ("last_block", models.BigIntegerField()),
                ("blocks", models.BigIntegerField()),
                ("transactions", models.BigIntegerField()),
                ("logs", models.BigIntegerField()),
                ("gas_used", xchain.core.fields.Uint256Field()),
                ("gas_limit", xchain.core.fields.Uint256Field()),
                ("base_fee_sum", xchain.core.fields.Uint256Field()),
                ("base_fee_count", models.BigIntegerField()),
                ("gas_price_sum", xchain.core.fields.Uint256Field()),
                ("gas_price_count", models.BigIntegerField()),
                ("block_time_sum", xchain.core.fields.Uint256Field()),
                ("block_time_count", models.BigIntegerField()),
                ("gas_price_min", xchain.core.fields.Uint256Field(null=True)),
                ("gas_price_max", xchain.core.fields.Uint256Field(null=True)),
                (
                    "chain",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="indexer.chain",
                    ),
                ),
            ],
        ),
        migrations.RunPython(cluster_by_key, migrations.RunPython.noop),
        migrations.AddIndex(
            "eventcount",
            models.Index(
                condition=models.Q(models.Q(("period", 60), _negated=True), ("logs__gt", 0)),
                fields=["chain", "period", "start", "-logs", "address", "topic0"],
                name="event_rank",
            ),
        ),
        migrations.AddIndex("rollup", models.Index(fields=["chain", "last_block"], name="rollup_last_block")),
        migrations.RunPython(keep_core_only, migrations.RunPython.noop),
    ]
