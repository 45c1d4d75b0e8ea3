"""For which blocks an answer holds."""

from explorer_api.presenters import Json
from indexer.models import CORE, Chain
from indexer.stages.balances import Balances, is_whole
from indexer.stages.decoding import Decoding
from indexer.stages.traces import UNAVAILABLE, Traces
from indexer.status import pairs
from xchain.core import keys, spans

HEADER = "X-Index-Coverage"
EVERYTHING = range(keys.MAX_BLOCK + 1)

_AT_HEAD = 16  # blocks; an index this close to the node's head is not behind
_MOST_LISTED = 20


def progress(chain: Chain) -> dict[str, list[range]]:
    """Read once for each Chain object, so load the chain anew for each request."""
    if "progress_read" not in vars(chain):
        vars(chain)["progress_read"] = chain.progress()
    return vars(chain)["progress_read"]  # type: ignore[no-any-return]


def tip(chain: Chain) -> int | None:
    held = progress(chain)[CORE]
    return held[-1][-1] if held else None


def horizon(chain: Chain) -> int:
    """The block up to which an answer without an upper bound should reach."""
    latest, head = tip(chain) or 0, chain.head or 0
    return head if head - latest > _AT_HEAD else latest


def coverage(chain: Chain, stage: str = CORE, asked: int | range | None = None) -> Json:
    """`status` is for the blocks asked, or else for those indexed. `first` to `last` is the first unbroken run."""
    known = progress(chain)
    if isinstance(asked, int):
        asked = range(asked, asked + 1)
    elif asked is not None and asked.stop == EVERYTHING.stop:
        asked = range(asked.start, max(horizon(chain), asked.start) + 1)
    done, wanted = known[stage], known[CORE] if asked is None else spans.merge([asked])
    unavailable = spans.intersect(known[UNAVAILABLE], wanted) if stage == Traces.name else []
    missing = spans.without(wanted, done)
    if asked is not None and not asked:
        status = "complete"
    elif not spans.intersect(done, wanted):
        status = "pending"
    elif not spans.without(wanted, unavailable):
        status = "unavailable"
    elif unavailable or missing or (stage == Decoding.name and chain.redecodes.exists()):
        status = "partial"
    else:
        status = "complete"
    first, last = (done[0].start, done[0][-1]) if done else (None, None)
    answer: Json = {"status": status, "first": first, "last": last}
    if missing and status == "partial":
        answer["missing"] = pairs(missing[:_MOST_LISTED])
    return answer | {"unavailable": pairs(unavailable)} if stage == Traces.name else answer


def of_balances(chain: Chain) -> Json:
    return coverage(chain, Balances.name) | {"from_genesis": is_whole(progress(chain)[Balances.name])}


def header(covered: Json) -> str:
    """For replies that have no room for it, as in `partial; missing=0-99,120-130`."""
    status = (
        "partial" if covered["status"] == "complete" and covered.get("from_genesis") is False else covered["status"]
    )
    lacks = {name: covered.get(name, [])[:_MOST_LISTED] for name in ("missing", "unavailable")}
    return "; ".join(
        [status, *(f"{name}={','.join(f'{a}-{b}' for a, b in some)}" for name, some in lacks.items() if some)]
    )
