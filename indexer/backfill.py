"""Indexes one span of one chain, and says whether all of it is there."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from django.conf import settings
from django.db import Error, connection

from indexer import chains, reorgs, stages
from indexer.access import Access
from indexer.failures import Failures
from indexer.history import MOST_FAILING, History
from indexer.jobs.lanes import Lanes
from indexer.models import CORE_TABLES, Chain
from indexer.stages.base import Stage
from indexer.stages.runner import Runner
from xchain.core import indexes, spans, workers
from xchain.core.errors import XchainError
from xchain.core.progress import progress

log = logging.getLogger(__name__)


def backfill(access: Access, first: int | None, last: int | None, chosen: Sequence[Stage], count: int | None) -> range:
    """Returns the span, which by default runs from the node's earliest block to its head; raises if any is missing."""
    if settings.BROKER_URL and not Lanes(access.chain.chain_id).slots:
        log.warning("no worker is running, so this process does the jobs until one is; start `xchain worker`")
    chain = access.chain
    history = History(access, Failures(chain, retry_parked=False), count=count)
    runner = Runner(access, chosen, count=count)
    chains.note_head(chain, history.source.head())
    head = reorgs.settle(chain, history.source)
    start = chains.earliest(chain, history.source, head) if first is None else first
    start = max(start, history.source.earliest(head)) if history.source.grows else start
    if start > head:
        raise XchainError(f"{chain} block {start}: the node's head is block {head}")
    end = head if last is None else last

    def wanted() -> range:
        return range(start, min(end, head) + 1)

    def look_at_head() -> None:
        nonlocal head
        head = history.source.head_number()  # the chain may have become shorter

    indexes.drop_if_empty(CORE_TABLES)
    if chosen:
        indexes.drop_if_empty(stages.TABLES)
    while True:
        generation = chain.generation  # as of the last `settle`; the stages may unwind blocks at any moment after
        with progress(str(chain)) as report, _alongside(runner, wanted()) if chosen else nullcontext():
            history.fill(wanted, report, look_at_head)
        filled = wanted()
        if chosen:
            with progress(f"{chain} stages") as report:
                runner.catch_up(wanted(), report)
        head = reorgs.settle(chain, history.source)  # the top has no neighbour to show that it is an orphan
        if (generation, filled) == (chain.generation, wanted()):
            break
    chains.ensure_indexes()
    span = wanted() if last is None else range(start, last + 1)
    if not span:
        raise XchainError(f"{chain}: no block lies between block {start} and block {span.stop - 1}")
    if missing := spans.without(history.source.within(span), chain.indexed()):
        raise XchainError(f"{chain}: {spans.describe(*missing)} not indexed. {_why(chain, span, head)}")
    if runner.errors:
        raise XchainError("; ".join(map(str, runner.errors.values())))
    return span


@contextmanager
def _alongside(runner: Runner, wanted: range) -> Iterator[None]:
    """Run the stages while the core index is filled. They stop with it; what is left is done afterwards."""

    def run() -> None:
        with suppress(XchainError, Error):  # the pass afterwards meets the same trouble, and reports it
            runner.catch_up(wanted, lambda done, total: None, lambda: True, until=over)
        connection.close()

    over, thread = threading.Event(), threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    except BaseException:
        over.set()
        workers.stop_all()
        thread.join(1)
        raise
    over.set()
    thread.join()


def _why(chain: Chain, span: range, head: int) -> str:
    parked = chain.parked.filter(number__range=(span.start, span[-1])).order_by("number")
    if not (example := parked.first()):
        return f"The node's head is block {head}"
    gave_up = f"Stopped after {MOST_FAILING} failing blocks. " if parked.count() >= MOST_FAILING else ""
    return f"{gave_up}Block {example.number} is parked: {example.reason}"
