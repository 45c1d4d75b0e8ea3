"""Says in words what an answer lacks."""

from explorer_api.coverage import EVERYTHING, coverage, tip
from explorer_api.presenters import Json
from indexer.models import CORE, Chain
from xchain.core import spans

_IN_STEP = 3  # blocks at the top; a live chain's stages are always a little behind


def _described(pairs: list[list[int]]) -> str:
    return spans.describe(*(range(first, last + 1) for first, last in pairs[:3])) + " and others" * (len(pairs) > 3)


def of_chain(chain: Chain) -> list[str]:
    found, whole = [], coverage(chain, CORE, EVERYTHING)
    if chain.halt or chain.paused:
        found.append(f"Indexing is {'halted' if chain.halt else 'paused'}, so the latest blocks may be missing.")
    if whole["status"] == "pending":
        found.append("No block is indexed yet.")
    elif whole["status"] == "partial":
        found.append(f"History is incomplete: the index lacks {_described(whole['missing'])}.")
    return found


def of_stage(chain: Chain, covered: Json, what: str) -> str:
    """Blocks that are not indexed at all are left to `of_chain`. `what` is a plural."""
    if covered["status"] == "pending":
        return f"{what} have not been indexed yet."
    if covered["status"] == "unavailable":
        return f"{what} are not available: the node gave no traces."
    said = []
    if covered.get("from_genesis") is False:
        said.append(f"{what} are summed from block {covered['first']:,}, not from genesis, so some may be missing.")
    missing, top = covered.get("missing", []), tip(chain) or 0
    if late := [pair for pair in missing if pair[0] <= top - _IN_STEP]:
        said.append(f"{what} are not indexed for {_described(late)}.")
    if covered.get("unavailable"):
        said.append(f"The node gave no traces for {_described(covered['unavailable'])}.")
    return " ".join(said)
