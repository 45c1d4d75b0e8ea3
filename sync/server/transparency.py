"""Keeps the transparency log: an entry for each block, and a Merkle root for each epoch."""

from collections.abc import Sequence

from django.conf import settings

from sync import merkle
from sync.dataset import Log, Reading, WritableLog
from sync.records import Json, Mark

_BATCH = 1000


def _epoch_of(height: int) -> int:
    return -(-height // settings.SYNC.epoch_size)


def _entries(log: Log, epoch: int) -> Sequence[Mark]:
    size = settings.SYNC.epoch_size
    return log.entries((epoch - 1) * size + 1, epoch * size)


def _leaves(entries: Sequence[Mark]) -> list[str]:
    return [merkle.leaf(entry.hashes.values()) for entry in entries]


def record(log: WritableLog, marks: Sequence[Mark], top: int = 0) -> None:
    """`top` is the highest entry, if that is above these."""
    size, window, top = settings.SYNC.epoch_size, settings.SYNC.log_retention, max(top, marks[-1].height)
    log.add(marks)
    for epoch in sorted({_epoch_of(mark.height) for mark in marks} - {0}):
        if epoch * size <= top and (entries := _entries(log, epoch))[-1].height == epoch * size:
            log.commit_epoch(epoch, entries, merkle.root(_leaves(entries)))
            if window and epoch * size > window:
                log.forget((epoch * size - window) // size * size)


def first_orphan(log: Log, reading: Reading) -> int:
    """The lowest entry that is no longer the block at its height; past the last entry if there is none."""
    span = log.span()
    orphan = end = span.stop
    while end > span.start and orphan <= end:
        first = max(end - _BATCH, span.start)
        now = {mark.height: mark for mark in reading.marks(first, end - 1)}
        stale = (e.height for e in log.entries(first, end - 1) if e.height not in now or e.differences(now[e.height]))
        orphan, end = next(stale, orphan), first
    return orphan


def resume(log: WritableLog, reading: Reading, last: int) -> None:
    """Makes up for the time that no server ran, up to block `last`. An empty log starts with the next block."""
    if not log.span():
        return
    log.prune(first := first_orphan(log, reading))
    holes = log.holes()
    for at in range(0, len(holes), _BATCH):
        record(log, [mark for hole in holes[at : at + _BATCH] for mark in reading.marks(hole, hole)], first - 1)
    while marks := [mark for mark in reading.marks_after(first - 1, _BATCH) if mark.height <= last]:
        record(log, marks)
        first = marks[-1].height + 1


def proof(log: Log, height: int) -> Json | None:
    """None where the epoch's entries have been dropped."""
    epoch = _epoch_of(height)
    if not (stored := log.epoch(epoch)):
        return {"error": "epoch not yet committed"}
    if not (entries := log.entries(stored["start_block"], stored["end_block"])):
        return None
    if len(entries) != stored["leaf_count"]:
        return {"error": "epoch leaves incomplete"}
    if height not in (heights := [entry.height for entry in entries]):
        return {"error": "block not found in epoch"}
    leaves, at, root = _leaves(entries), heights.index(height), stored["merkle_root"]
    found = {"blockIndex": height, "epoch": epoch, "leaf": leaves[at], "merkleRoot": root}
    return found | {"proof": merkle.proof(leaves, at), "verified": merkle.root(leaves) == root}
