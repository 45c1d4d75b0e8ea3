"""Replaces all of a replica's rows with one source's, once a quorum has confirmed them."""

import logging
import time
from collections.abc import Callable

from django.conf import settings

from sync.client.advancing import at_height, shared_height
from sync.client.contacts import gather
from sync.client.panel import Panel, Waiting
from sync.client.source import Source
from sync.dataset import Draft, Replica
from sync.errors import Divergence, Refused
from sync.records import Claim, Question

log = logging.getLogger(__name__)

_PATIENCE = 3  # times HASH_CONFIRM_TIMEOUT, before the staged rows are given up


def bootstrap(replica: Replica, panel: Panel, primary: Source, waiting: Callable[[Waiting], None]) -> bool:
    """Returns whether the sources' rows were compared, and not only their hashes."""
    log.info("%s: bootstrapping from %s", replica.stream, primary)
    began, compared = time.monotonic(), False
    with replica.staging(primary.peer) as draft:
        deadline = time.monotonic() + _PATIENCE * settings.SYNC.confirm_seconds
        claims: dict[Source, Claim] = {}
        question = Question()
        while panel.quorum > 1:
            try:
                compared = _confirm(replica, panel, primary, draft, question, claims)
                break
            except Waiting as reason:
                if time.monotonic() > deadline:
                    primary.failed(Refused("no quorum confirmed its snapshot"))
                    raise
                waiting(reason)
                time.sleep(min(settings.SYNC.confirm_seconds / 4, 1))
        height = draft.tip().height
    log.info("%s: bootstrapped and verified up to block %d in %.1f s", replica.stream, height, time.monotonic() - began)
    return compared


def _confirm(
    replica: Replica, panel: Panel, primary: Source, draft: Draft, question: Question, claims: dict[Source, Claim]
) -> bool:
    """`claims` is kept between tries while the primary has yet to reach them."""
    voters, needed = panel.others(primary), panel.quorum - 1
    with_rows = [voter for voter in voters if voter.peer.extended and primary.peer.extended]
    rows = len(with_rows) >= needed

    def ask(voter: Source) -> Claim | None:
        if rows:
            return replica.ask(voter.peer, question)
        head = voter.look(1, 0)[0]
        return Claim(head, compared_rows=False) if head else None

    claims |= gather([voter for voter in (with_rows if rows else voters) if voter not in claims], ask, needed)
    heights = [
        c.mark.height for c in claims.values() if c.mark.height >= draft.tip().height - settings.SYNC.rollback_depth
    ]
    if (wanted := shared_height(heights, needed)) is None:
        claims.clear()
    elif wanted > draft.tip().height:
        _catch_up(replica, primary, draft)
    if (target := shared_height((height for height in heights if height <= draft.tip().height), needed)) is None:
        raise Waiting(f"waiting for a quorum on the bootstrap: too few sources are at block {draft.tip().height}")
    if ahead := draft.tip().height > target:
        draft.roll_back(target)
    comparable = at_height(claims, target)
    claims.clear()
    panel.vote(primary, draft.answer(question if rows else None), comparable, final=not ahead)
    return rows


def _catch_up(replica: Replica, primary: Source, draft: Draft) -> None:
    try:
        with replica.since(primary.peer, draft.tip().height + 1) as update:
            if update:
                draft.apply(update)
    except Divergence as error:  # no proof of a lie, since a reorg may have come after the snapshot
        raise Refused(f"its later blocks do not continue its snapshot: {error}") from None
