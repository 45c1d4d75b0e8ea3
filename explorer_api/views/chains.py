"""Chains, and their reorgs."""

from typing import Any

from explorer_api import presenters, queries, shapes
from explorer_api.coverage import coverage, progress, tip
from explorer_api.parameters import OrderedPage
from explorer_api.presenters import Json
from explorer_api.views.base import route
from indexer import stages
from indexer.models import CORE, Chain
from indexer.status import pairs
from xchain.core import spans


@route("/api/v1/chains", shapes.record(None, {"results": shapes.array(shapes.CHAIN), "next": {"type": "null"}}))
def chains() -> Json:
    """The indexed chains."""
    return {"results": list(map(chain, Chain.objects.order_by("chain_id"))), "next": None}


@route("", shapes.CHAIN)
def chain(chain: Chain) -> Json:
    """One chain, and how far it is indexed."""
    done, latest = progress(chain), tip(chain)
    return {
        "chain_id": chain.chain_id,
        "profile": chain.profile,
        "genesis_hash": presenters.hexed(chain.genesis_hash),
        "head": chain.head,
        "latest_indexed": latest,
        "finalized": chain.finalized(latest),
        "ranges": pairs(done[CORE]),
        "gaps": pairs(spans.subtract(range(latest or 0), done[CORE])),
        "stages": {name: pairs(done[name]) for name in stages.BY_NAME},
        "halted": bool(chain.halt),
    }


@route("reorgs", shapes.page(shapes.REORG), OrderedPage)
def reorgs(chain: Chain, **paging: Any) -> Json:
    """The reorgs that this index has undergone."""
    rows, cursor = queries.reorgs(chain, **paging)
    return {"results": list(map(presenters.reorg, rows)), "next": cursor, "coverage": coverage(chain)}
