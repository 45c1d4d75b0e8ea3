"""Call trees, internal transactions and contracts made by contracts."""

from collections.abc import Callable
from typing import Any

from django.db.models import Q, QuerySet

from explorer_api import presenters, queries
from explorer_api.coverage import coverage
from explorer_api.decoder import Decoder
from explorer_api.parameters import FrameParameters, InternalParameters
from explorer_api.presenters import Json
from explorer_api.queries import Row
from explorer_api.views.base import reader
from explorer_api.views.blocks import find_transaction
from indexer.evm import traces
from indexer.models import Chain, CreatedContract, InternalTransaction, Trace
from indexer.stages.traces import Traces


@reader()
def trace(chain: Chain, hash: bytes) -> Json:
    transaction = find_transaction(chain, hash)
    covered = coverage(chain, Traces.name, transaction.block_number)
    if not (stored := Trace.objects.filter(pk=transaction.pk).first()):
        status = "pending" if covered["status"] == "pending" else "unavailable"
        return {"results": None, "coverage": covered | {"status": status}}
    frames = traces.unpack(stored.frames)
    selectors = [data[:4] for frame in frames for data in (frame.input, frame.output if frame.error else b"")]
    decoder, results = Decoder(chain, [frame.recipient for frame in frames], selectors), []
    for frame, address in zip(frames, traces.trace_addresses(frames), strict=True):
        reason, error = decoder.revert(frame.recipient, frame.output) if frame.error else (None, None)
        call = decoder.call(frame.recipient, frame.input) if frame.kind < traces.CREATE else None
        results.append(presenters.frame(frame, address) | {"decoded": call, "revert_reason": reason, "revert": error})
    return {"results": results, "coverage": covered}


@reader(InternalParameters)
def internal_transactions(chain: Chain, include_failed: bool, **filters: Any) -> Json:
    among = InternalTransaction.objects.filter(Q() if include_failed else Q(success=True))
    return _frames(chain, among, presenters.internal_transaction, **filters)


@reader(FrameParameters)
def created_contracts(chain: Chain, **filters: Any) -> Json:
    return _frames(chain, CreatedContract.objects.all(), presenters.created_contract, **filters)


def _frames(
    chain: Chain, among: QuerySet[Row], present: Callable[[Row], Json], transaction: bytes | None = None, **filters: Any
) -> Json:
    if transaction:
        found = find_transaction(chain, transaction)
        filters.setdefault("block", found.block_number)
        among = among.filter(transaction_id=found.pk)
    rows, cursor = queries.page(
        queries.with_transaction(among.model._default_manager.all()), chain, among=among, **filters
    )
    covered = coverage(chain, Traces.name, queries.block_number(chain, filters.get("block")))
    return {"results": list(map(present, rows)), "next": cursor, "coverage": covered}
