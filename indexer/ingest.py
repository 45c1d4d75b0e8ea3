"""The one way in, for the head and history alike: fetch, check, turn into rows, write."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from indexer import store
from indexer.evm.errors import BlockError, Invalid
from indexer.evm.records import Block
from indexer.models import Chain
from indexer.rows import to_rows
from indexer.sources import BlockSource
from xchain.core import spans
from xchain.core.database import is_sqlite

# Of JSON behind one transaction.
_COMMIT_BYTES = 24 * 2**20  # bounds memory
_BRIEF_BYTES = 10 * 2**20  # bounds the head's wait for SQLite's one writer


@dataclass
class Outcome:
    """Blocks that are neither written nor failed were not reached, and are simply still missing."""

    written: list[range] = field(default_factory=list)
    failed: dict[int, BlockError] = field(default_factory=dict)
    forked: bool = False  # links were broken, so stored blocks may be orphans
    seconds: float = 0


def ingest(
    chain: Chain,
    source: BlockSource,
    span: range,
    *,
    history: bool,
    behind_head: bool = False,
    also: Callable[[], None] = lambda: None,
) -> Outcome:
    """`also` is done in each transaction that writes blocks."""
    most_bytes = _BRIEF_BYTES if behind_head and is_sqlite() else _COMMIT_BYTES
    started, outcome = time.monotonic(), Outcome()
    append = partial(store.append, chain, history=history, also=also)
    numbers: Sequence[int] = span
    try:
        for remaining in reversed(range(source.routes)):
            store.refresh(chain)
            _pass(chain, source, numbers, outcome, append, most_bytes)
            if not (numbers := sorted(outcome.failed)):
                break
            if remaining:
                source.fail_over()  # another node may have what this one lacks or garbles
    except store.Overtaken:
        pass
    except store.BrokenLink as broken:
        outcome.failed[broken.number], outcome.forked = Invalid(str(broken)), True
        source.fail_over()
    outcome.seconds = time.monotonic() - started
    return outcome


def _pass(
    chain: Chain,
    source: BlockSource,
    numbers: Sequence[int],
    outcome: Outcome,
    append: Callable[[store.Run], None],
    most_bytes: int,
) -> None:
    def commit(run: store.Run) -> None:
        # A stored parent proves the chain. Without one, only the node's word does.
        if not store.hash_at(chain, run.span.start - 1) and not source.still_right(spans.describe(run.span)):
            raise store.Overtaken
        append(run)
        outcome.written.append(run.span)
        for number in run.span if outcome.failed else ():
            outcome.failed.pop(number, None)

    run, size = None, 0
    for number, result, json_bytes in source.blocks(numbers):
        try:
            if not isinstance(result, Block):
                raise result
            rows = to_rows(chain.ordinal, result)
        except BlockError as error:
            outcome.failed[number] = error.with_traceback(None)
            continue
        if run and (number != run.span.stop or size + json_bytes > most_bytes):
            commit(run)
            run, size = None, 0
        run = run or store.Run(result.header)
        run.add(result.header, rows)
        size += json_bytes
    if run:
        commit(run)
