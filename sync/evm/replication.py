"""A replica's standing: what it trusts, which sources it has dropped, and its halt."""

import logging

from indexer import status
from indexer.models import Chain
from indexer.store import Halted
from sync.models import Replication
from sync.records import Json
from xchain.core.database import writing
from xchain.core.redaction import redact

log = logging.getLogger(__name__)

_ON_ONE_SOURCE = [
    "token metadata, ABIs, signatures, proxy links and balance corrections",
    "gas and error texts in traces",
    "fields that no hash covers: size, total difficulty, uncle hashes, BFT seals, blob gas price, extra",
]


def quorum(count: int) -> int:
    return count // 2 + 1


def trust(replication: Replication) -> str:
    if replication.anchor:
        return "anchored"
    return "majority" if len(replication.active) > 1 else "pinned" if replication.pinned_hash else "trusted"


def describe(chain: Chain) -> Json:
    """Nothing for a chain that is read from a node."""
    if not (own := Replication.objects.filter(chain=chain).first()):
        return {}
    level, count = trust(own), len(own.active)
    open_ended = {
        "trusted": ["which chain is real"],
        "pinned": [f"which chain is real after block {own.pinned_number}"],
    }
    unvoted = ["traces, Polygon's state-sync rows, and prices that do not follow from the fees"] * (count < 2)
    return {
        "trust": level,
        "anchor": redact(own.anchor) if own.anchor else None,
        "trusted_block": own.pinned_hash and f"{own.pinned_number}:0x{own.pinned_hash.hex()}",
        "source_quorum": 1 if own.anchor else quorum(count),
        "sources_configured": len(own.sources),
        "sources_active": count,
        "sources_evicted": list(map(redact, own.dropped)),
        "sources": [
            {"url": redact(url), "dropped": own.dropped.get(url), "disputed": own.disputed.get(url)}
            for url in own.sources
        ],
        "rests_on_one_source": [*open_ended.get(level, ()), *unvoted, *_ON_ONE_SOURCE],
        "halted": bool(chain.halt),
        "halt": chain.halt or None,
    }


def of_all() -> list[Json]:
    """Every chain's status."""
    return [
        status.of_chain(chain) | {"replica": describe(chain) or None} for chain in Chain.objects.order_by("ordinal")
    ]


def current(chain: Chain) -> Replication:
    """With all sources dropped the chain is halted, so if it is not, an operator has cleared that."""
    own = Replication.objects.select_related("chain").get(chain=chain)
    if own.chain.halt:
        raise Halted(f"{chain} is halted: {own.chain.halt}")
    if not own.active:
        _forgive(chain)
        own.dropped = {}
    return own


def _forgive(chain: Chain) -> None:
    with writing():
        Replication.objects.filter(chain=chain).update(dropped={}, disputed={})


def _locked(chain: Chain) -> Replication:
    Chain.objects.select_for_update(no_key=True).get(pk=chain.pk)
    return Replication.objects.get(chain=chain)


def drop(chain: Chain, url: str, cause: str) -> None:
    with writing():
        if url in (own := _locked(chain)).dropped:
            return
        own.dropped[url] = cause
        own.save(update_fields=["dropped"])
        log.error("DISCREPANCY_ALERT %s: dropping the source %s: %s", chain, redact(url), cause)
        if not own.active:
            halt(
                chain,
                "every source was caught lying: " + "; ".join(f"{redact(u)}: {why}" for u, why in own.dropped.items()),
            )


def halt(chain: Chain, cause: str) -> None:
    advice = f"Remove the cause, then run: xchain halt clear --stream evm/{chain.chain_id}/main"
    with writing():
        Chain.objects.filter(pk=chain.pk).update(halt=f"{cause}. {advice}")


def dispute(chain: Chain, url: str, cause: str) -> None:
    """Being outvoted is no proof of a lie where honest nodes can differ."""
    with writing():
        if url not in (own := _locked(chain)).disputed:
            log.error("DISCREPANCY_ALERT %s: the source %s: %s", chain, redact(url), cause)
        own.disputed[url] = cause
        own.save(update_fields=["disputed"])


def clear_halt(chain: Chain) -> Json | None:
    """Dropped sources get another chance too. A chain that is read from a node is left to `rollback`."""
    with writing():
        if not Replication.objects.filter(chain=chain).exists():
            return None
        was = Chain.objects.values_list("halt", flat=True).get(pk=chain.pk)
        Chain.objects.filter(pk=chain.pk).update(halt="")
        _forgive(chain)
    return {"reason": was} if was else None
