"""Reads the rollups. `period` is minute, hour or day, and times are Unix seconds."""

from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery, Sum

from explorer_api.coverage import progress
from explorer_api.presenters import Json, decimal, hexed
from indexer import rollups, signatures
from indexer.models import Chain, EventCount, Rollup
from indexer.models.statistics import MINUTE, PERIODS, RANKED
from indexer.rollups import Stored
from indexer.stages.statistics import Statistics

Page = tuple[list[Json], int | None]  # points, and the cursor of the next page


def series(chain: Chain, period: str, **page: Any) -> Page:
    """A point for each bucket that has blocks. Takes `limit`, `order`, `since`, `until` and `cursor`."""
    buckets, cursor = _buckets(chain, period, **page)
    done, seconds = progress(chain)[Statistics.name], PERIODS[period]
    return [_point(start, seconds, stored, done) for start, stored in buckets.items()], cursor


def log_series(chain: Chain, period: str, address: bytes, topic0: bytes | None = None, **page: Any) -> Page:
    """A contract's logs, or those of one of its events, in the same buckets as `series` gives."""
    buckets, cursor = _buckets(chain, period, **page)
    # A lookup for each bucket. Given a list of them, PostgreSQL may read the whole period instead.
    rows = _counts(chain, period, address).filter(start=OuterRef("start"))
    rows = rows if topic0 is None else rows.filter(topic0=topic0)
    sums = Subquery(rows.values("start").annotate(sum=Sum("logs")).values("sum"))
    shown = (min(buckets, default=0), max(buckets, default=0))
    counts = dict(
        Rollup.objects.filter(chain=chain, period=PERIODS[period], start__range=shown).values_list("start", sums)
    )
    done = progress(chain)[Statistics.name]
    return [_place(start, own, done) | {"logs": counts[start] or 0} for start, own in buckets.items()], cursor


def top_events(chain: Chain, period: str, *, limit: int, at: int | None = None, address: bytes | None = None) -> Json:
    """The events with the most logs in the bucket that holds the time `at`, or else in the latest."""
    buckets, _ = _buckets(chain, period, limit=1, since=at, until=at)
    if not buckets:
        return {"bucket": None, "results": []}
    ((start, stored),) = buckets.items()
    rows = _counts(chain, period, address).filter(start=start)
    rows = rows if PERIODS[period] == MINUTE or address else rows.filter(RANKED)
    top = list(rows.order_by("-logs", "address", "topic0").values_list("address", "topic0", "logs")[:limit])
    known = signatures.find({topic for _, topic, _ in top if topic})
    results = [
        {
            "address": hexed(contract),
            "topic0": hexed(topic or None),
            "signature": known[topic][0].signature if topic in known else None,
            "logs": logs,
        }
        for contract, topic, logs in top
    ]
    return {"bucket": _place(start, stored, progress(chain)[Statistics.name]), "results": results}


def _counts(chain: Chain, period: str, address: bytes | None) -> QuerySet[EventCount]:
    rows = EventCount.objects.filter(chain=chain, period=PERIODS[period])
    return rows.filter(address=address) if address else rows


def _buckets(
    chain: Chain,
    period: str,
    *,
    limit: int,
    order: str = "desc",
    since: int | None = None,
    until: int | None = None,
    cursor: int | None = None,
) -> tuple[dict[int, Stored], int | None]:
    seconds = PERIODS[period]
    bounds = {
        "start__gte": since and since - since % seconds,
        "start__lte": until,
        "start__gt" if order == "asc" else "start__lt": cursor,
    }
    rows = Rollup.objects.filter(chain=chain, period=seconds, **{k: v for k, v in bounds.items() if v is not None})
    found = list(rollups.read(rows.order_by("start" if order == "asc" else "-start")[: limit + 1]).items())
    return dict(found[:limit]), found[limit - 1][0] if len(found) > limit else None


def _place(start: int, stored: Stored, done: list[range]) -> Json:
    """It is complete once the blocks on both sides of it are counted too."""
    first, last = stored.totals.first_block, stored.totals.last_block
    complete = any(max(first - 1, 0) in span and last + 1 in span for span in done)
    return {"start": start, "first_block": first, "last_block": last, "complete": complete}


def _point(start: int, seconds: int, stored: Stored, done: list[range]) -> Json:
    place, totals = _place(start, stored, done), stored.totals
    timed = totals.block_time_count
    block_time = totals.block_time_sum / timed if timed else None
    # Part of a bucket is measured over the time that its blocks took, or every chart would end in a fall.
    covered = seconds if place["complete"] else (block_time or 0) * totals.blocks
    return place | {
        "blocks": totals.blocks,
        "transactions": totals.transactions,
        "transactions_per_second": totals.transactions / covered if covered else None,
        "active_addresses": stored.active_addresses,
        "logs": totals.logs,
        "gas_used": str(totals.gas_used),
        "gas_limit": str(totals.gas_limit),
        "gas_price_min": decimal(totals.gas_price_min),
        "gas_price_mean": _mean(totals.gas_price_sum, totals.gas_price_count),
        "gas_price_max": decimal(totals.gas_price_max),
        "base_fee_mean": _mean(totals.base_fee_sum, totals.base_fee_count),
        "block_time": block_time,
    }


def _mean(total: int, count: int) -> str | None:
    return str(total // count) if count else None
