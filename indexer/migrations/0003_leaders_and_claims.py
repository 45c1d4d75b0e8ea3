from typing import Any

from django.db import migrations, models


def unlog(apps: Any, editor: Any) -> None:
    """These rows are written all the time, and are of no use after a crash."""
    for table in ["indexer_claim"] if editor.connection.vendor == "postgresql" else ():
        editor.execute(f"ALTER TABLE {table} SET UNLOGGED")


class Migration(migrations.Migration):
    dependencies = [
        ("indexer", "0002_compression"),
    ]

    operations = [
        migrations.CreateModel(
            name="Claim",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("chain", models.SmallIntegerField(help_text="Its ordinal.")),
                ("kind", models.CharField(max_length=32)),
                ("first", models.BigIntegerField(null=True)),
                ("last", models.BigIntegerField(null=True)),
                ("queue", models.TextField()),
                ("owner", models.CharField(help_text="The process that waits for it.", max_length=63)),
                ("order", models.BinaryField()),
                ("worker", models.CharField(default="", max_length=63)),
                ("touched_at", models.DateTimeField(help_text="Its worker renews this while it works.")),
                ("result", models.BinaryField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="chain",
            name="head_time",
            field=models.BigIntegerField(help_text="The timestamp of the node's latest block.", null=True),
        ),
        migrations.AddField(
            model_name="chain",
            name="leader",
            field=models.CharField(default="", help_text="The process that follows it.", max_length=63),
        ),
        migrations.AddField(
            model_name="chain",
            name="paused",
            field=models.BooleanField(default=False, help_text="Whether it is left unfollowed."),
        ),
        migrations.AddField(
            model_name="chain",
            name="term",
            field=models.BigIntegerField(default=0, help_text="Rises to depose its leader."),
        ),
        migrations.RunPython(unlog, migrations.RunPython.noop),
    ]
