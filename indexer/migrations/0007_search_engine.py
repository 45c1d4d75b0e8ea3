import django.db.models.deletion
from django.db import migrations, models

import xchain.core.fields


class Migration(migrations.Migration):
    dependencies = [
        ("indexer", "0006_full_text"),
    ]

    operations = [
        migrations.CreateModel(
            name="SearchIndex",
            fields=[
                (
                    "chain",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="indexer.chain",
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                (
                    "orphans_from",
                    models.BigIntegerField(help_text="Documents from this block on are yet to be deleted.", null=True),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Resend",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("address", xchain.core.fields.BytesField(db_index=True)),
                ("next_block", models.BigIntegerField(default=0)),
                (
                    "chain",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="resends", to="indexer.chain"
                    ),
                ),
            ],
        ),
    ]
