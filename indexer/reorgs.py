"""Finds stored blocks that the node has abandoned, and removes them. The node decides."""

import logging
from contextlib import suppress

from indexer import stages, store
from indexer.evm.records import Header
from indexer.models import Chain
from indexer.sources import BlockSource
from xchain.core import keys, spans

log = logging.getLogger(__name__)


def settle(chain: Chain, source: BlockSource) -> int:
    """Compare the top of every stored range with the node until all agree. Returns the node's head."""
    while True:
        store.refresh(chain)
        head = source.head_number()
        with suppress(store.Overtaken):
            if not _unwind_orphans(chain, source, head):
                return head


def _unwind_orphans(chain: Chain, source: BlockSource, head: int) -> bool:
    def replacement(number: int) -> Header | None:
        """The node's block, if it is not ours. A node that is behind, or lacks the block, says nothing against it."""
        ours, theirs = store.known_hash(chain, number), source.header(number)
        if ours is None:
            raise store.Overtaken
        if theirs is None or theirs.hash == ours:
            return None
        source.vouch_for(theirs)
        return theirs

    lowest: Header | None = None
    highest = 0
    for span in chain.indexed():
        bottom, top = max(span.start - 1, 0), min(span[-1], head)  # its first block names the one below
        if top < bottom:
            highest = span[-1]  # beyond a shorter chain, if there was a fork below
        elif found := replacement(top):
            highest = span[-1]
            if not lowest:
                # Reorgs are shallow as a rule: step down in doubling strides, then halve.
                lowest, agreed, stride = found, bottom - 1, 1
                while lowest.number - agreed > 1:
                    probe = max(lowest.number - stride, (lowest.number + agreed) // 2)
                    if found := replacement(probe):
                        lowest, stride = found, stride * 2
                    else:
                        agreed = probe
    if not lowest:
        return False
    if source.still_right(f"block {lowest.number}"):
        _unwind(chain, lowest, range(lowest.number, highest + 1))
    return True


def _unwind(chain: Chain, new: Header, orphans: range) -> None:
    depth, limit = len(orphans), chain.deepest_reorg
    with store.storing(chain, orphans):
        stages.lock_all(chain)
        store.lock(chain)
        old_hash = store.known_hash(chain, new.number) or b""
        if depth > limit:
            chain.halt = (
                f"the node has replaced {spans.describe(orphans)}, a reorg of depth {depth} with a limit of {limit}. "
                f"Block {new.number} is 0x{old_hash.hex()} here and 0x{new.hash.hex()} there. If the node is right, "
                f"run: xchain rollback --chain {chain.chain_id} --to {new.number - 1}"
            )
            chain.save(update_fields=["halt"])
            return
        chain.reorgs.create(first=new.number, depth=depth, old_hash=old_hash, new_hash=new.hash)
        _remove_from(chain, new.number)
    log.info("%s: reorg of depth %d; removed %s", chain, depth, spans.describe(orphans))


def _remove_from(chain: Chain, first: int) -> None:
    for stage in reversed(stages.ALL):
        stage.unwind(chain, first)
    store.remove_from(chain, first)


def rollback(chain: Chain, keep: int) -> None:
    """Remove everything above block `keep` and clear a halt. Keeping nothing also forgets the genesis."""
    with store.storing(chain, range(keep + 1, keys.MAX_BLOCK + 1)):
        stages.lock_all(chain)
        chain = Chain.objects.select_for_update(no_key=True).get(pk=chain.pk)
        _remove_from(chain, keep + 1)
        chain.halt = ""
        if keep < 0:
            chain.genesis_hash = None
        chain.save(update_fields=["halt", "genesis_hash"])
