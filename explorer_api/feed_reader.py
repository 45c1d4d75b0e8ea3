"""Turns what is committed in the database into a feed's messages. Any process may index, reorg or roll back."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from explorer_api import presenters, queries
from explorer_api.decoder import Decoder
from explorer_api.presenters import Json, encode
from indexer import store
from indexer.models import Block, BlockRow, Chain, Log, TokenTransfer
from xchain.core import bulk, keys, spans
from xchain.core.sockets import frames, joined

BLOCKS, LOGS, TRANSFERS = "blocks", "logs", "token-transfers"
MOST_BEHIND = 1024  # blocks; further behind, as beside a backfill, the feed skips to the newest
GAP_SECONDS = 3  # for missing blocks to arrive, as when the head has jumped and history follows

_STEP_ROWS: dict[type[BlockRow], int] = {Block: 64, Log: 2000, TokenTransfer: 2000}
_RECENT = 256  # blocks, in which a fork is placed exactly


@dataclass(frozen=True)
class Subscription:
    stream: str
    conditions: frozenset[tuple[tuple[str, ...], frozenset[bytes]]] = frozenset()  # some column has some value

    def frames(self, events: Sequence["_Event"]) -> list[bytes]:
        for columns, values in self.conditions:
            events = [event for event in events if any(getattr(event.row, column) in values for column in columns)]
        return [frame for event in events for frame in event.framed]


@dataclass
class _Event:
    """Presented and framed once, and only if someone wants it."""

    type: str
    row: Any
    present: Callable[[Any], Json]

    @cached_property
    def framed(self) -> list[bytes]:
        return message(self.type, data=self.present(self.row))


def message(type: str, **fields: Any) -> list[bytes]:
    return frames(encode({"type": type, **fields}))


class Reader:
    """Call it inside a snapshot, with the chain as read in that snapshot."""

    def __init__(self, chain: Chain) -> None:
        indexed = chain.indexed()
        self.position = indexed[-1][-1] if indexed else -1  # the last block that subscribers have heard of
        self.behind = False
        self._gap_seen: float | None = None
        self._generation = chain.generation
        self._hashes = _landmarks(chain, self.position)

    def greeting(self) -> list[bytes]:
        parent = presenters.hexed(self._hashes.get(self.position))
        return message("subscribed", next_block=self.position + 1, parent_hash=parent)

    def step(self, chain: Chain, subscriptions: Collection[Subscription]) -> dict[Subscription, list[bytes]]:
        """What to write to each. A copy of the reader from before can take the same step again."""
        notices: list[bytes] = []
        if chain.generation != self._generation and (first := self._first_removed(chain)) is not None:
            notices += message("reorg", first_block=first, last_block=self.position)
            self.position, self._hashes = first - 1, _landmarks(chain, first - 1)
        self._generation = chain.generation
        events: dict[str, list[_Event]] = {}
        newer = spans.without(chain.indexed(), [range(self.position + 1)])
        if span := self._next_span(chain, newer):
            if span.start > self.position + 1:
                notices += message("gap", first_block=self.position + 1, last_block=span.start - 1)
            events = {stream: list(_read(chain, span, stream)) for stream in {own.stream for own in subscriptions}}
            self.position, full = span[-1], len(self._hashes) > 4 * _RECENT
            self._hashes = _landmarks(chain, self.position) if full else self._hashes | _hashes(chain, span)
        self.behind = bool(span) and self.position < newer[-1][-1]
        return {own: joined([*notices, *own.frames(events.get(own.stream, ()))]) for own in subscriptions}

    def _next_span(self, chain: Chain, newer: list[range]) -> range:
        run = newer[0] if newer else range(0)
        if run and newer[-1][-1] - self.position > MOST_BEHIND:
            run = newer[-1][-1:]
        elif run and run.start > self.position + 1:
            self._gap_seen = self._gap_seen or time.monotonic()
            if time.monotonic() - self._gap_seen < GAP_SECONDS:
                return range(0)
        self._gap_seen = None
        return store.leading_part(chain, run, _STEP_ROWS) if len(run) > 1 else run

    def _first_removed(self, chain: Chain) -> int | None:
        """Where landmarks are sparse, it errs low: those blocks are then sent again."""
        now = _hashes(chain, self._hashes)
        if (lowest := min((n for n, hash in self._hashes.items() if now.get(n) != hash), default=None)) is None:
            return None
        return max((number + 1 for number in self._hashes if number < lowest), default=lowest)


def _landmarks(chain: Chain, tip: int) -> dict[int, bytes]:
    """The hashes of recent blocks, and of ever fewer below them. A rollback leaves no record of how deep it went."""
    ends = [number for span in chain.indexed()[:_RECENT] for number in (span.start, span[-1])]
    numbers = {*range(tip - _RECENT, tip + 1), *(tip - 2**power for power in range(32)), *ends}
    return _hashes(chain, [number for number in numbers if 0 <= number <= tip])


def _hashes(chain: Chain, numbers: Collection[int]) -> dict[int, bytes]:
    return {
        keys.block_of(key): hash for key, (hash,) in bulk.fetch(Block, list(map(chain.key, numbers)), "hash").items()
    }


def _read(chain: Chain, span: range, stream: str) -> Iterator[_Event]:
    table = {BLOCKS: queries.blocks, LOGS: queries.logs, TRANSFERS: queries.transfers}[stream]()
    rows: list[Any] = list(table.filter(pk__range=chain.bounds(span.start, span[-1])).order_by("pk"))
    if stream == BLOCKS:
        return (_Event("block", row, presenters.block) for row in rows)
    if stream == TRANSFERS:
        return (_Event("token_transfer", row, presenters.transfer) for row in rows)
    decoder = Decoder(chain, [row.address for row in rows], [row.topic0 for row in rows])
    return (_Event("log", row, lambda log: presenters.log(log) | {"decoded": decoder.event(log)}) for row in rows)
