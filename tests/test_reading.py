"""The quick readers give what the ORM gives."""

from django.db.models import F, Max

from explorer_api import queries
from indexer.models import CORE_TABLES, Log, TokenTransfer, Transaction
from tests.support.processes import backfill
from xchain.core import reading


def typed(values):
    return [(type(value), value) for value in values]


def state(instance):
    fields = {name: (type(value), value) for name, value in vars(instance).items() if name != "_state"}
    joined = {name: state(other) for name, other in instance._state.fields_cache.items()}
    return type(instance), fields, joined, instance._state.adding, instance._state.db


def test_rows_and_objects_equal_the_orm_s(database, node):
    backfill(node, "--workers", 1)
    odd = Transaction.objects.order_by("pk")
    odd.filter(pk=odd[1].pk).update(value=2**256 - 1, gas=2**63, success=None, extra={"a": [1, "\0"]})
    odd.filter(pk=odd[2].pk).update(value=2**63 - 1, success=False)
    for query in (
        *(model.objects.order_by("pk").values_list() for model in CORE_TABLES),
        odd.values_list("value", queries.price(), "pk"),
        TokenTransfer.objects.values_list("token").annotate(Max("value")).order_by("token"),
    ):
        assert query and list(map(typed, reading.values(query))) == list(map(typed, query))
    for query in (
        queries.blocks(),
        queries.transactions(),
        queries.logs(),
        Log.objects.annotate(paid=queries.price("transaction__"), sent=F("transaction__value")),
    ):
        found = reading.instances(query := query.order_by("-pk"))
        assert found and list(map(state, found)) == list(map(state, query))
    for nothing in (Log.objects.filter(pk__in=[]), Log.objects.filter(pk=-1)):
        assert reading.instances(nothing) == reading.values(nothing.values_list()) == []
