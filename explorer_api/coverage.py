"""For which blocks an answer from a stage holds."""

from explorer_api.presenters import Json
from indexer.models import CORE, Chain
from indexer.stages.decoding import Decoding
from indexer.stages.traces import UNAVAILABLE, Traces
from indexer.status import pairs
from xchain.core import spans


def coverage(chain: Chain, stage: str, block: int | None = None) -> Json:
    """`status` is for `block`, or else for all indexed blocks. `first` to `last` is the stage's first unbroken run."""
    progress = chain.progress()
    done, asked = progress[stage], progress[CORE] if block is None else [range(block, block + 1)]
    unavailable = spans.intersect(progress[UNAVAILABLE], asked) if stage == Traces.name else []
    if not spans.intersect(done, asked):
        status = "pending"
    elif not spans.without(asked, unavailable):
        status = "unavailable"
    elif unavailable or spans.without(asked, done) or (stage == Decoding.name and chain.redecodes.exists()):
        status = "partial"
    else:
        status = "complete"
    first, last = (done[0].start, done[0][-1]) if done else (None, None)
    answer: Json = {"status": status, "first": first, "last": last}
    return answer | {"unavailable": pairs(unavailable)} if stage == Traces.name else answer
