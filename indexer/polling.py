"""One look at the head: compare tips, unwind if need be, and index what is new."""

import time
from dataclasses import dataclass, field
from functools import partial

from indexer import chains, reorgs, store
from indexer.evm.records import Header
from indexer.ingest import Outcome, ingest
from indexer.jobs import HEAD, Job
from indexer.models import Block, Chain
from indexer.sources import BlockSource
from xchain.core import metrics, spans

WINDOW = 64  # blocks; from further behind, the head jumps and leaves a gap to history


@dataclass
class Polled:
    moved: bool  # whether the node's head has
    settled: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    history_end: int | None = None  # history stays below this block; None after a reorg
    route: int = 0


@dataclass
class Poll(Job[Polled]):
    route: int  # where the last poll, which another process may have made, left off
    settle: bool
    waiting: list[range]  # failing blocks that are not due

    kind = HEAD

    def run(self, chain: Chain, source: BlockSource) -> Polled:
        for _ in range((self.route - source.route) % source.routes):
            source.fail_over()
        store.refresh(chain)
        head = source.head()
        try:
            polled = self._poll(chain, source, head)
        finally:
            chains.note_head(chain, head)  # unless that went with a block
        polled.route = source.route
        return polled

    def _poll(self, chain: Chain, source: BlockSource, head: Header) -> Polled:
        polled = Polled(moved=chain.head is None or head.number > chain.head)
        note_head = partial(chains.note_head, chain, head)
        tip = _tip(chain)
        close = 0 < head.number - tip <= WINDOW
        if self.settle or not (close or store.hash_at(chain, head.number) == head.hash):
            note_head()  # its profile limits a reorg
            source.still_right("head")
            reorgs.settle(chain, source)
            polled.settled, tip = True, _tip(chain)
        first = max(tip + 1 if head.number - tip <= WINDOW else head.number, chain.start or 0)
        if tip < 0:
            first = max(first, head.number)  # the node may lack older blocks, which history finds out
        new = range(first, head.number + 1)
        for span in spans.without(source.within(new) if new else [], self.waiting):
            # One write: on SQLite, each may wait for a transaction of history.
            outcome = ingest(chain, source, span, history=False, also=note_head)
            generation = chain.generation
            if outcome.forked:
                reorgs.settle(chain, source)
            if generation != chain.generation:
                return polled  # it was a reorg, not a bad block
            polled.outcomes.append(outcome)
            if close and tip >= 0:
                _note_delays(chain, outcome.written)
        polled.history_end = min(max(first, _tip(chain) + 1), head.number + 1)
        return polled


def _tip(chain: Chain) -> int:
    indexed = chain.indexed()
    return indexed[-1][-1] if indexed else -1


def _note_delays(chain: Chain, written: list[range]) -> None:
    for span in written:
        for made in Block.objects.filter(pk__range=chain.bounds(span[0], span[-1])).values_list("timestamp", flat=True):
            metrics.observe("block_delay_seconds", max(time.time() - made, 0), chain=chain.chain_id)
