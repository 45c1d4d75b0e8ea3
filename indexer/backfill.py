"""Indexes one span of one chain, and says whether all of it is there."""

import logging

from indexer import chains, reorgs
from indexer.access import Access
from indexer.failures import Failures
from indexer.history import MOST_FAILING, History
from indexer.models import CORE_TABLES, Chain
from xchain.core import indexes, spans
from xchain.core.errors import XchainError
from xchain.core.progress import progress

log = logging.getLogger(__name__)


def backfill(access: Access, first: int | None, last: int | None, workers: int | None = None) -> range:
    """Returns the span, which by default runs from the node's earliest block to its head; raises if any is missing."""
    chain = access.chain
    history = History(access, Failures(chain, retry_parked=False), count=workers)
    chains.note_head(chain, history.source.head())
    head = reorgs.settle(chain, history.source)
    start = chains.earliest(chain, history.source, head) if first is None else first
    if start > head:
        raise XchainError(f"{chain} block {start}: the node's head is block {head}")
    end = head if last is None else last

    def wanted() -> range:
        return range(start, min(end, head) + 1)

    def look_at_head() -> None:
        nonlocal head
        head = history.source.head_number()  # the chain may have become shorter

    indexes.drop_if_empty(CORE_TABLES)
    with progress(str(chain)) as report:
        while True:
            history.fill(wanted, report, look_at_head)
            filled = wanted(), chain.indexed()
            head = reorgs.settle(chain, history.source)  # the top has no neighbour to show that it is an orphan
            if filled == (wanted(), chain.indexed()):
                break
    chains.ensure_indexes()
    span = wanted() if last is None else range(start, last + 1)
    if not span:
        raise XchainError(f"{chain}: no block lies between block {start} and block {span.stop - 1}")
    if missing := spans.subtract(span, chain.indexed()):
        raise XchainError(f"{chain}: {spans.describe(*missing)} not indexed. {_why(chain, span, head)}")
    return span


def _why(chain: Chain, span: range, head: int) -> str:
    parked = chain.parked.filter(number__range=(span.start, span[-1])).order_by("number")
    if not (example := parked.first()):
        return f"The node's head is block {head}"
    gave_up = f"Stopped after {MOST_FAILING} failing blocks. " if parked.count() >= MOST_FAILING else ""
    return f"{gave_up}Block {example.number} is parked: {example.reason}"
