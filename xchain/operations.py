"""What operators do, by a command or from the console."""

from collections.abc import Callable, Sequence

from django.conf import settings

from indexer import reorgs, verification
from indexer.models import Chain
from sync import streams
from sync.hub import Entry
from sync.records import Mark, Stream
from xchain.core import keys, spans
from xchain.core.progress import Report

Confirm = Callable[[Sequence[range], object], None]  # of the blocks and their owner; it refuses by raising
Complain = Callable[[str], None]


def above(owner: Chain | Stream, keep: int) -> list[range]:
    """The blocks that a rollback would remove."""
    if isinstance(owner, Chain):
        return spans.intersect(owner.indexed(), [range(keep + 1, keys.MAX_BLOCK + 1)])
    return _up_to(streams.own_replica(owner).stored_state().tip, keep)


def _up_to(tip: Mark | None, keep: int) -> list[range]:
    return [range(keep + 1, tip.height + 1)] if tip and tip.height > keep else []


def roll_back(owner: Chain | Stream, keep: int, confirm: Confirm = lambda doomed, owner: None) -> str:
    if isinstance(owner, Chain):
        doomed, halted = above(owner, keep), bool(owner.halt)
        confirm(doomed, owner)
        reorgs.rollback(owner, keep)
    else:
        replica = streams.own_replica(owner)
        tip, _, halt = replica.stored_state()
        doomed, halted = _up_to(tip, keep), bool(halt)
        replica.remove_above(keep, streams.peers(owner), lambda: confirm(doomed, owner))
    return f"{owner}: removed {spans.describe(*doomed)}{' and cleared the halt' if halted else ''}"


def verify_chain(chain: Chain, report: Report, complain: Complain, *, senders: bool) -> tuple[int, str]:
    """The number of faults, and a summary."""
    blocks = waived = faults = 0
    for findings in verification.verify(chain, report, senders=senders):
        blocks, waived, faults = blocks + findings.blocks, waived + findings.waived, faults + len(findings.faults)
        for fault in findings.faults:
            complain(fault)
    partly = f", {waived} of them only in part (--unchecked)" if waived else ""
    return faults, f"{chain}: {blocks} blocks checked{partly}; {faults or 'no'} faults"


def verify_stream(entry: Entry, report: Report, complain: Complain) -> tuple[int, str]:
    """It changes the settings, so it needs a process that follows no stream."""
    settings.SYNC.recompute = settings.SYNC.check_state = True  # whatever a client was told to skip
    replica, faults = streams.replica(entry), 0
    for faults, fault in enumerate(replica.verify(report), 1):  # noqa: B007
        complain(f"{entry.stream}: {fault}")
    extent = f"checked up to block {tip.height}" if (tip := replica.stored_state().tip) else "no blocks"
    return faults, f"{entry.stream}: {extent}; {faults or 'no'} faults"


def failed_checks(count: int) -> str:
    return f"{count} checks failed. Roll back to below the first such block, and index again"
