"""The traces stage: call trees, internal transactions and contracts made by contracts."""

import time
from collections.abc import Sequence
from itertools import groupby

import zstandard

from indexer import store
from indexer.evm import traces
from indexer.evm.errors import BlockError
from indexer.evm.traces import Frame
from indexer.models import CORE, Block, Chain, CreatedContract, InternalTransaction, Trace, Transaction
from indexer.node import tracing
from indexer.node.source import NodeSource
from indexer.node.tracing import Gone, NoMethod, Target
from indexer.stages.base import Forked, Stage, confirm
from xchain.core import bulk, keys, reading, retry, spans

UNAVAILABLE = "traces unavailable"  # among the done blocks, those that have transactions and no traces

_ASKS = 3
_RECENT = 16  # blocks below the head, whose traces may be late instead of gone
_SURELY_GONE = 8  # blocks without traces in one job; fewer may be a slip, and are asked for again
_MOST_REPROBED = 20  # ranges


class TraceRows:
    def __init__(self, chain: Chain) -> None:
        self._chain, self._compressor = chain, zstandard.ZstdCompressor(level=1)
        self.batches = [bulk.Batch(model) for model in Traces.block_tables]
        self.style = chain.trace_style

    def add(self, number: int, transactions: list[list[Frame]]) -> None:
        base = self._chain.key(number)
        packed: list[bulk.Row] = []
        moved: list[bulk.Row] = []
        made: list[bulk.Row] = []
        for key, frames in enumerate(transactions, base):
            packed.append((key, traces.pack(frames, self._compressor)))
            notable = [
                at for at, f in enumerate(frames) if at and (f.kind >= traces.CREATE or (f.value and f.carries_ether))
            ]
            addresses = traces.trace_addresses(frames) if notable else []
            for at in notable:
                f = frames[at]
                place = (key, ",".join(map(str, addresses[at])), f.kind, f.sender, f.recipient)
                if f.carries_ether:
                    moved.append((base + len(moved), *place, f.amount, f.gas, f.gas_used, f.success, f.error or ""))
                if f.kind in (traces.CREATE, traces.CREATE2) and f.success and f.recipient:
                    made.append((base + len(made), *place))
        for batch, rows in zip(self.batches, (packed, moved, made), strict=True):
            batch.add(rows)


class Traces(Stage):
    name = "traces"
    parallel = True
    resume_seconds = 600
    job_rows = {Block: 5000, Transaction: 2500}
    block_tables = (Trace, InternalTransaction, CreatedContract)

    def execute(self, chain: Chain, source: NodeSource, span: range) -> str | None:
        targets, rows = _targets(chain, span), TraceRows(chain)
        failed = self.trace(chain, source, targets, rows)
        if targets and all(isinstance(failed.get(target.number), NoMethod) for target in targets):
            self._give_up(chain, span)
        else:
            with self.committing(chain, span):
                for batch in rows.batches:
                    batch.load()
                store.lock(chain)
                _fix_style(chain, rows.style)
                for missing, group in groupby(targets, key=lambda target: target.number in failed):
                    if missing:
                        numbers = [target.number for target in group]
                        _mark_unavailable(chain, range(numbers[0], numbers[-1] + 1))
        if not failed:
            return None
        return f"traces are unavailable for block {min(failed)}, and maybe more (see status): {failed[min(failed)]}"

    def trace(
        self, chain: Chain, source: NodeSource, targets: Sequence[Target], rows: TraceRows
    ) -> dict[int, BlockError]:
        """Adds to `rows`, and returns why each block that has no traces has none."""
        return _trace_all(chain, source, targets, rows)

    def _give_up(self, chain: Chain, span: range) -> None:
        """The node has no way to trace, so the rest of this run of pending blocks needs no look."""
        with self.committing(chain):
            store.lock(chain)
            for pending in self.pending(chain.progress(), range(span.start, keys.MAX_BLOCK + 1))[:1]:
                store.mark(chain, self.name, pending)
                _mark_unavailable(chain, pending)

    def resume(self, chain: Chain, source: NodeSource) -> None:
        """The node may have changed. A range whose newest block now has traces is tried again."""
        for endpoint in source.node.endpoints:
            endpoint.lacks.clear()
        for span in chain.indexed(UNAVAILABLE)[-_MOST_REPROBED:]:
            newest = Transaction.objects.filter(pk__range=chain.bounds(span.start, span[-1])).order_by("-pk")
            for number in map(keys.block_of, newest.values_list("pk", flat=True)[:1]):
                if not _trace_once(source, _targets(chain, range(number, number + 1)), TraceRows(chain)):
                    with self.committing(chain):
                        store.lock(chain)
                        for retried in spans.intersect(chain.indexed(UNAVAILABLE), [span]):
                            store.unmark(chain, UNAVAILABLE, retried)
                            store.unmark(chain, self.name, retried)

    def unwind(self, chain: Chain, first: int) -> None:
        super().unwind(chain, first)
        if not Trace.objects.filter(pk__range=chain.bounds()).exists():
            Chain.objects.filter(pk=chain.pk).update(trace_style="")


def _targets(chain: Chain, span: range) -> list[Target]:
    """The blocks that have transactions."""
    bounds = chain.bounds(span.start, span[-1])
    hashes = dict(Block.objects.filter(pk__range=bounds, transaction_count__gt=0).values_list("number", "hash"))
    transactions = Transaction.objects.filter(pk__range=bounds).order_by("pk").values_list("pk", "hash", "sender")
    targets = []
    for number, group in groupby(reading.values(transactions), key=lambda row: keys.block_of(row[0])):
        if number not in hashes:
            raise store.Overtaken
        rows = list(group)
        state_sync = rows[-1][2] == bytes(20)
        targets.append(Target(number, hashes[number], [row[1] for row in rows], len(rows) - state_sync))
    return targets


def _trace_all(chain: Chain, source: NodeSource, targets: Sequence[Target], rows: TraceRows) -> dict[int, BlockError]:
    failed: dict[int, BlockError] = {}
    recent = max((span[-1] for span in chain.indexed(CORE)), default=0) - _RECENT
    left = targets
    for attempt in range(1, _ASKS + 1):
        for remaining in reversed(range(source.routes)):
            errors = _trace_once(source, left, rows)
            for target in left:
                if not (error := errors.get(target.number)):
                    failed.pop(target.number, None)
                elif target.number not in failed or not isinstance(error, NoMethod):  # one URL's lack is not all's
                    failed[target.number] = error
            left = [target for target in left if target.number in failed]
            if left and remaining:
                source.node.fail_over()
        left = [target for target in left if not isinstance(failed[target.number], NoMethod)]
        gone = all(isinstance(failed[target.number], Gone) and target.number <= recent for target in left)
        if not left or attempt == _ASKS or (gone and len(left) >= _SURELY_GONE):
            break
        if not gone:
            confirm(chain, source, left[-1].number)
            time.sleep(retry.delay(attempt))
    if not all(isinstance(failed.get(target.number), NoMethod) for target in targets):
        confirm(chain, source, targets[-1].number)  # a trace by number, or its absence, is of the node's block
    for number, error in failed.items():
        if isinstance(error, traces.OtherBlock):
            raise Forked(f"{chain} block {number}: {error}")
    return failed


def _trace_once(source: NodeSource, targets: Sequence[Target], rows: TraceRows) -> dict[int, BlockError]:
    """Adds what it can to `rows`, and returns the failures. The first success fixes the format."""
    left = {target.number: target for target in targets}
    errors: dict[int, BlockError] = {}
    tried: set[str] = set()
    while left and (untried := [pair for pair in tracing.methods(source.node, rows.style) if pair[0] not in tried]):
        (method, style), asked = untried[0], list(left.values())
        tried.add(method)
        about = spans.describe(range(asked[0].number, asked[-1].number + 1))
        try:
            for target, result in zip(asked, tracing.fetch(source.node, method, asked, about), strict=True):
                if isinstance(result, BlockError):
                    errors.setdefault(target.number, result)
                else:
                    rows.style = style
                    rows.add(left.pop(target.number).number, result)
        except NoMethod:
            continue
    wanted = f"{rows.style}-style traces, which this chain's others are" if rows.style else "traces"
    absent = NoMethod(f"{source.node.endpoint.label} has no method for {wanted}")
    return {number: errors.get(number, absent) for number in left}


def _fix_style(chain: Chain, style: str) -> None:
    if style and not Chain.objects.filter(pk=chain.pk, trace_style__in=["", style]).update(trace_style=style):
        raise store.Overtaken


def _mark_unavailable(chain: Chain, span: range) -> None:
    """Joined to its neighbours across empty blocks, or a quiet chain would need a range for every transaction."""
    progress = chain.progress()
    below = [other.stop for other in progress[UNAVAILABLE] if other.stop < span.start][-1:]
    above = [other.start for other in progress[UNAVAILABLE] if other.start > span.stop][:1]
    for between in (*(range(stop, span.start) for stop in below), *(range(span.stop, start) for start in above)):
        if not spans.subtract(between, progress[CORE]) and not store.has_transactions(chain, between):
            store.mark(chain, UNAVAILABLE, between)
    store.mark(chain, UNAVAILABLE, span)
