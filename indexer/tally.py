"""Counts stored blocks by the minute of their timestamps, which need not rise with their numbers."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models.functions import Coalesce

from indexer.models import Block, BlockRow, Chain, Log, Transaction
from indexer.models.statistics import MINUTE
from xchain.core import keys, reading

LATEST_TIME = 2**62  # later timestamps count as this one, which leaves a bigint room for a bucket's end
_LARGEST = 2**256 - 1  # sums stop here
_SHIFT = keys.POSITION_BITS

Event = bytes  # a contract's address and then a first topic: one value hashes and sorts quicker than a pair


class Totals(NamedTuple):
    """The columns of a Rollup that follow from those of its parts."""

    first_block: int
    last_block: int
    blocks: int = 0
    transactions: int = 0
    logs: int = 0
    gas_used: int = 0
    gas_limit: int = 0
    base_fee_sum: int = 0
    base_fee_count: int = 0
    gas_price_sum: int = 0
    gas_price_count: int = 0
    block_time_sum: int = 0
    block_time_count: int = 0
    gas_price_min: int | None = None
    gas_price_max: int | None = None


def combined(parts: Sequence[Totals]) -> Totals:
    firsts, lasts, *summed, lowest, highest = zip(*parts, strict=True)
    return Totals._make(
        (
            min(firsts),
            max(lasts),
            *map(_sum, summed),
            min(_known(lowest), default=None),
            max(_known(highest), default=None),
        )
    )


@dataclass(slots=True)
class Figures:
    """What some blocks add to one bucket."""

    totals: Totals
    addresses: dict[bytes, int] = field(default_factory=dict)  # each with the first block in which it is active
    events: dict[Event, int] = field(default_factory=dict)


def by_minute(chain: Chain, span: range, *, with_logs: bool = True) -> dict[int, Figures]:
    """By the minute's start. The time that the first block took is left to `seam`. Read it in one snapshot."""
    minute_of: dict[int, int] = {}  # by the top bits of a key
    headers: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
    before = None
    for key, time, *columns in _rows(Block, chain, span, "timestamp", "gas_used", "gas_limit", "base_fee_per_gas"):
        minute = minute_of[key >> _SHIFT] = _minute(time)
        number = keys.block_of(key)
        headers[minute].append((number, _block_time(number, time, before), *columns))
        before = time

    prices: dict[int, list[int | None]] = defaultdict(list)
    addresses: dict[int, dict[bytes, int]] = defaultdict(dict)
    paid = Coalesce("effective_gas_price", "gas_price")
    sent = _rows(Transaction, chain, span, "sender", "recipient", paid)
    for block, (_, senders, recipients, own_prices) in reversed(list(_by_block(sent))):  # so the lowest stays
        prices[minute := minute_of[block]] += own_prices
        addresses[minute] |= dict.fromkeys(filter(None, senders + recipients), keys.block_of(block << _SHIFT))

    events: dict[int, Counter[Event]] = defaultdict(Counter)
    logs = _rows(Log, chain, span, "address", "topic0") if with_logs else []
    for block, (_, emitters, topics) in _by_block(logs):
        events[minute_of[block]].update([a + topic if topic else a for a, topic in zip(emitters, topics, strict=True)])

    return {
        minute: Figures(_totals(own, prices[minute], events[minute]), addresses[minute], events[minute])
        for minute, own in headers.items()
    }


def seam(chain: Chain, number: int) -> dict[int, Figures]:
    """The time that one block took, for when it and its parent are counted apart."""
    times = [time for _, time in _rows(Block, chain, range(number - 1, number + 1), "timestamp")]
    if len(times) < 2 or (took := _block_time(number, times[1], times[0])) is None:
        return {}
    return {_minute(times[1]): Figures(Totals(number, number, block_time_sum=took, block_time_count=1))}


def gathered(tallies: Iterable[tuple[int, Figures]], period: int) -> dict[int, Figures]:
    """The sum for each bucket of this length."""
    groups: dict[int, list[Figures]] = defaultdict(list)
    for start, tally in tallies:
        groups[start - start % period].append(tally)
    return {start: parts[0] if len(parts) == 1 else _merged(parts) for start, parts in groups.items()}


def _merged(parts: list[Figures]) -> Figures:
    whole = Figures(combined([part.totals for part in parts]))
    addresses, events = whole.addresses, whole.events
    for part in parts:
        earlier = {a: min(addresses[a], part.addresses[a]) for a in addresses.keys() & part.addresses.keys()}
        summed = {event: events[event] + part.events[event] for event in events.keys() & part.events.keys()}
        addresses |= part.addresses | earlier
        events |= part.events | summed
    return whole


def _rows(model: type[BlockRow], chain: Chain, span: range, *columns: Any) -> list[reading.Row]:
    rows = model._default_manager.filter(pk__range=chain.bounds(span.start, span[-1]))
    return reading.values(rows.order_by("pk").values_list("pk", *columns))


def _by_block(rows: list[reading.Row]) -> Iterator[tuple[int, list[reading.Row]]]:
    """The top bits of each block's keys, and its rows as columns."""
    start = 0
    while start < len(rows):
        block = rows[start][0] >> _SHIFT
        stop = bisect_left(rows, (block + 1 << _SHIFT,), start)
        yield block, list(zip(*rows[start:stop], strict=True))
        start = stop


def _minute(time: int) -> int:
    return min(time, LATEST_TIME) // MINUTE * MINUTE


def _block_time(number: int, time: int, parent_time: int | None) -> int | None:
    """Block 1 has none: a genesis is stamped with any time, often 0."""
    return None if parent_time is None or number == 1 else max(time - parent_time, 0)


def _totals(headers: list[tuple[Any, ...]], prices: list[int | None], events: dict[Event, int]) -> Totals:
    numbers, *columns = zip(*headers, strict=True)
    times, used, limits, base_fees, paid = map(_known, (*columns, prices))
    return Totals(
        numbers[0], numbers[-1], len(numbers), len(prices), sum(events.values()), _sum(used), _sum(limits),
        _sum(base_fees), len(base_fees), _sum(paid), len(paid), _sum(times), len(times),
        min(paid, default=None), max(paid, default=None),
    )  # fmt: skip


def _known(values: Iterable[int | None]) -> list[int]:
    return [value for value in values if value is not None]


def _sum(values: Iterable[int]) -> int:
    return min(sum(values), _LARGEST)
