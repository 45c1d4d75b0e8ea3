"""Call trees, internal transactions and contracts made by contracts."""

from typing import Any

from explorer_api import presenters, queries, shapes
from explorer_api.coverage import coverage
from explorer_api.decoder import Decoder
from explorer_api.history import SUCCEEDED
from explorer_api.parameters import InternalParameters, InTransaction
from explorer_api.presenters import Json
from explorer_api.views.base import route
from explorer_api.views.blocks import each, find_transaction, listing
from indexer.evm import traces
from indexer.models import Chain, Trace
from indexer.stages.traces import Traces


@route("transactions/<hash>/trace", shapes.TRACE)
def trace(chain: Chain, hash: bytes) -> Json:
    """Every frame of a transaction, parents first. Null if there is no trace."""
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


@route("internal-transactions", shapes.page(shapes.INTERNAL), InternalParameters)
def internal_transactions(chain: Chain, include_failed: bool = False, **given: Any) -> Json:
    """Ether that moved inside transactions. `address` is the sender or the recipient."""
    rows, conditions = queries.internal_transactions(), [] if include_failed else [SUCCEEDED]
    return listing(chain, rows, each(presenters.internal_transaction), *conditions, stage=Traces.name, **given)


@route("created-contracts", shapes.page(shapes.CREATED), InTransaction)
def created_contracts(chain: Chain, **given: Any) -> Json:
    """Contracts made by contracts. `address` is the contract or its creator."""
    return listing(chain, queries.created_contracts(), each(presenters.created_contract), stage=Traces.name, **given)
