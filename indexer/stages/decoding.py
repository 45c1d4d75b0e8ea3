"""The decoding stage: stores the events and calls of contracts that have an ABI, so that arguments can be filtered."""

from django.db.models import QuerySet

from indexer import registry, store
from indexer.abi.terms import terms
from indexer.models import (
    Block,
    CallTerm,
    Chain,
    DecodedCall,
    DecodedEvent,
    EventTerm,
    Log,
    Term,
    Transaction,
)
from indexer.node.source import NodeSource
from indexer.stages.base import Progress, Stage
from indexer.stages.contracts import Contracts
from xchain.core import bulk, keys, reading

TERMS: dict[type[DecodedEvent | DecodedCall], type[Term]] = {DecodedEvent: EventTerm, DecodedCall: CallTerm}

_CHORE_ROWS = 5000


class Decoding(Stage):
    name = registry.DECODING
    needs = Contracts.name
    job_rows = {Block: 20_000, Transaction: 5000, Log: 10_000}
    block_tables = (DecodedEvent, DecodedCall)
    other_bulk_tables = (EventTerm, CallTerm)

    def is_on(self, chain: Chain) -> bool:
        return Contracts().is_on(chain)

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        bounds = chain.bounds(span.start, span[-1])
        with self.committing(chain, span):
            _decode(chain, Log.objects.filter(pk__range=bounds), Transaction.objects.filter(pk__range=bounds))

    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return chain.redecodes.exists()

    def do_chore(self, chain: Chain, source: NodeSource | None = None) -> None:
        """Decode part of one contract's history again, from stored rows."""
        with self.committing(chain):
            if not (task := chain.redecodes.order_by("pk").first()):
                return
            logs, calls = Log.objects.filter(address=task.address), Transaction.objects.filter(recipient=task.address)
            if not (later := [span for span in chain.indexed(self.name) if span.stop > task.next_block]):
                task.delete()
                return
            first, last = max(later[0].start, task.next_block), later[0][-1]
            for rows in (logs, calls):
                in_order = rows.filter(pk__range=chain.bounds(first, last)).order_by("pk").values_list("pk", flat=True)
                last = min([last, *map(keys.block_of, in_order[_CHORE_ROWS : _CHORE_ROWS + 1])])
            bounds = chain.bounds(first, last)
            for model, index in TERMS.items():
                stale = model._default_manager.filter(address=task.address, pk__range=bounds)
                index._default_manager.filter(key__in=stale.values_list("pk", flat=True)).delete()
                stale.delete()
            _decode(chain, logs.filter(pk__range=bounds), calls.filter(pk__range=bounds))
            task.next_block = last + 1
            task.delete() if last == later[-1][-1] else task.save()

    def unwind(self, chain: Chain, first: int) -> None:
        super().unwind(chain, first)
        for index in TERMS.values():
            index._default_manager.filter(key__range=chain.bounds(first)).delete()
        if first <= min((span.start for span in chain.indexed(self.name)), default=0):
            chain.redecodes.all().delete()

    def catch_up(self, chain: Chain) -> None:
        """All chores, for a caller that has no node."""
        while chain.redecodes.exists():
            store.refresh(chain)
            try:
                self.do_chore(chain)
            except store.Overtaken:
                continue


def _decode(chain: Chain, logs: QuerySet[Log], transactions: QuerySet[Transaction]) -> None:
    """Under the stage's lock, which keeps the ABIs still."""
    chain.abi_revision = Chain.objects.values_list("abi_revision", flat=True).get(pk=chain.pk)
    log_rows = reading.values(
        logs.order_by("pk").values_list("pk", "address", "data", "topic0", "topic1", "topic2", "topic3")
    )
    call_rows = reading.values(
        transactions.exclude(recipient=None).order_by("pk").values_list("pk", "recipient", "input")
    )
    interfaces = registry.interfaces(chain, {row[1] for row in log_rows} | {row[1] for row in call_rows})
    events, calls = [], []
    for key, address, data, *topics in log_rows:
        if interfaces[address].fragments and (event := interfaces[address].event(list(filter(None, topics)), data, {})):
            events.append((key, address, event.fragment.name, event.arguments))
    for key, address, data in call_rows:
        if interfaces[address].fragments and (call := interfaces[address].call(data or b"", {})):
            calls.append((key, address, call.fragment.name, call.arguments))
    for (model, index), rows in zip(TERMS.items(), (events, calls), strict=True):
        bulk.insert(model, rows)
        bulk.insert(index, [(row[0], term) for row in rows for term in terms(*row[1:])])
