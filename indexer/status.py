"""The state of each chain, for `xchain status` and /health."""

from typing import Any

from indexer import stages
from indexer.models import CORE, Block, Chain
from indexer.stages.decoding import Decoding
from indexer.stages.traces import UNAVAILABLE, Traces
from xchain.core import presence, spans
from xchain.core.redaction import redact

_MOST_LISTED = 20


def of_chain(chain: Chain) -> dict[str, Any]:
    progress = chain.progress()
    indexed, parked = progress[CORE], list(chain.parked.order_by("number").values_list("number", flat=True))
    tip = indexed[-1][-1] if indexed else None
    known = spans.merge([*indexed, *spans.of(parked)])
    gaps = []
    if known:
        gaps = spans.subtract(range(known[0].start if chain.start is None else chain.start, known[-1].stop), indexed)
    return {
        "chain_id": chain.chain_id,
        "profile": chain.profile,
        "nodes": [redact(url) for url in chain.rpc_urls],
        "head": chain.head,
        "head_seen_at": chain.head_seen_at and chain.head_seen_at.isoformat(timespec="seconds"),
        "latest_indexed": tip,
        "lag": None if chain.head is None or tip is None else max(chain.head - tip, 0),
        "lag_seconds": _lag_seconds(chain, tip),
        "leader": None if not chain.leader else "live" if presence.live().filter(pk=chain.leader).exists() else "down",
        "paused": chain.paused,
        "finalized": chain.finalized(tip),
        "reorg_limit": chain.deepest_reorg,
        "reorgs": chain.reorgs.count(),
        "ranges": pairs(indexed),
        "gaps": pairs(gaps),
        "stages": _of_stages(chain, progress),
        "parked_count": len(parked),
        "parked": list(chain.parked.order_by("number").values("number", "reason")[:_MOST_LISTED]),
        "unchecked": chain.waived.names,
        "halt": chain.halt or None,
        "error": None if chain.halt else chain.error or None,
    }


def _lag_seconds(chain: Chain, tip: int | None) -> int | None:
    if chain.head_time is None or tip is None:
        return None
    made = Block.objects.filter(pk=chain.key(tip)).values_list("timestamp", flat=True).first()
    return None if made is None else max(chain.head_time - int(made), 0)


def pairs(some: list[range]) -> list[list[int]]:
    return [[span[0], span[-1]] for span in some]


def _of_stages(chain: Chain, progress: dict[str, list[range]]) -> dict[str, Any]:
    chosen = stages.chosen(chain.skipped)
    states: dict[str, dict[str, Any]] = {
        stage.name: {
            "on": stage in chosen and stage.is_on(chain),
            "ranges": pairs(progress[stage.name]),
            "pending": sum(map(len, spans.without(progress[CORE], progress[stage.name]))),
        }
        for stage in stages.ALL
    }
    states[Traces.name]["unavailable"] = pairs(progress[UNAVAILABLE])
    states[Decoding.name]["contracts_to_redo"] = chain.redecodes.count()
    return states


def is_well(state: dict[str, Any]) -> bool:
    return not (state["halt"] or state["error"] or state["parked_count"])
