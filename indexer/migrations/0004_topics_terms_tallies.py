from itertools import islice
from typing import Any

from django.db import migrations, models

import xchain.core.fields
from indexer.abi.terms import terms


def _insert(model: Any, rows: Any) -> None:
    while some := list(islice(rows, 5000)):
        model.objects.bulk_create(some)


def fill(apps: Any, schema_editor: Any) -> None:
    """Terms for what is decoded already, and counts of the holdings that exist."""
    for kind in ("Event", "Call"):
        term = apps.get_model("indexer", f"{kind}Term")
        decoded = apps.get_model("indexer", f"Decoded{kind}").objects.values_list("pk", "address", "name", "arguments")
        _insert(term, (term(key=key, term=t) for key, *row in decoded.iterator() for t in terms(*row)))
    tally, holdings = apps.get_model("indexer", "Tally"), apps.get_model("indexer", "Holding").objects
    amounts = holdings.filter(models.Q(token_id=None) | models.Q(standard=1155))
    amounts = amounts.annotate(chain=xchain.core.fields.Slice("account", 0, 1))
    held, group = amounts.filter(balance__gt=0), ("chain", "token", "standard")
    for subject, counts in (
        (b"h", held.values_list(*group).annotate(count=models.Count("holder", distinct=True))),
        (b"u", amounts.filter(balance=None).values_list(*group).annotate(count=models.Count("*"))),
        (b"", held.filter(standard=1155).values_list(*group, "holder").annotate(count=models.Count("*"))),
    ):
        rows = (
            tally(b"".join([chain, token, standard.to_bytes(2), subject, *holder]), count)
            for chain, token, standard, *holder, count in counts.iterator()
        )
        _insert(tally, rows)


class Migration(migrations.Migration):
    dependencies = [
        ("indexer", "0003_leaders_and_claims"),
    ]

    operations = [
        migrations.CreateModel(
            name="CallTerm",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "key", "term", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.BigIntegerField()),
                ("term", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="EventTerm",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "key", "term", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.BigIntegerField()),
                ("term", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="LogTopics",
            fields=[
                ("id", xchain.core.fields.KeyField(primary_key=True, serialize=False)),
                ("topic0", xchain.core.fields.BytesField()),
                ("topic1", xchain.core.fields.BytesField(null=True)),
                ("topic2", xchain.core.fields.BytesField(null=True)),
                ("topic3", xchain.core.fields.BytesField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("key", xchain.core.fields.BytesField(primary_key=True, serialize=False)),
                ("count", models.BigIntegerField()),
            ],
        ),
        migrations.AddIndex(
            model_name="holding",
            index=models.Index(
                condition=models.Q(("token_id__isnull", False)),
                fields=["token", "token_id", "balance", "account"],
                name="holding_id",
            ),
        ),
        migrations.AddIndex(
            model_name="tokentransfer",
            index=xchain.core.fields.KeyedIndex(
                condition=models.Q(("token_id__isnull", False)), fields=["sender"], name="nft_sender"
            ),
        ),
        migrations.AddIndex(
            model_name="tokentransfer",
            index=xchain.core.fields.KeyedIndex(
                condition=models.Q(("token_id__isnull", False)), fields=["recipient"], name="nft_recipient"
            ),
        ),
        migrations.AddIndex(
            model_name="tokentransfer",
            index=xchain.core.fields.KeyedIndex(
                condition=models.Q(("token_id__isnull", False)), fields=["token", "token_id"], name="nft_id"
            ),
        ),
        migrations.AddIndex(
            model_name="callterm",
            index=models.Index(fields=["term", "key"], name="call_term"),
        ),
        migrations.AddIndex(
            model_name="eventterm",
            index=models.Index(fields=["term", "key"], name="event_term"),
        ),
        migrations.AddIndex(
            model_name="logtopics",
            index=xchain.core.fields.KeyedIndex(fields=["topic0"], name="topics_0"),
        ),
        migrations.AddIndex(
            model_name="logtopics",
            index=xchain.core.fields.KeyedIndex(
                condition=models.Q(("topic1__isnull", False)), fields=["topic1"], name="topics_1"
            ),
        ),
        migrations.AddIndex(
            model_name="logtopics",
            index=xchain.core.fields.KeyedIndex(
                condition=models.Q(("topic2__isnull", False)), fields=["topic2"], name="topics_2"
            ),
        ),
        migrations.AddIndex(
            model_name="logtopics",
            index=xchain.core.fields.KeyedIndex(
                condition=models.Q(("topic3__isnull", False)), fields=["topic3"], name="topics_3"
            ),
        ),
        migrations.RunPython(fill, migrations.RunPython.noop),
    ]
