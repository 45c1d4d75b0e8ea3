"""Counters and histograms. They add up in the database, so every server reports those of all processes."""

import bisect
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from xchain.core.database import lock_until_commit, statement, writing
from xchain.core.models import Tally

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, math.inf)  # seconds
KEPT_MINUTES = 60
_COMPACTED_AT_ONCE = 10_000

Labels = dict[str, str]

_pending: Counter[str] = Counter()
_lock = threading.Lock()
_loaded: ContextVar[Counter[str] | None] = ContextVar("loaded", default=None)


def _key(name: str, labels: Mapping[str, object]) -> str:
    return " ".join([name, *(f"{label}={value}" for label, value in labels.items())])


def this_minute() -> int:
    return int(time.time() // 60)


def count(name: str, amount: float = 1, **labels: object) -> None:
    """Label values are the project's own words and numbers, without spaces."""
    absorb({_key(name, labels): amount})


def observe(name: str, seconds: float, **labels: object) -> None:
    bucket = BUCKETS[bisect.bisect_left(BUCKETS, seconds)]
    absorb({_key(name, labels | {"le": bucket}): 1, _key(f"{name}_sum", labels): seconds})


def absorb(counts: Mapping[str, float]) -> None:
    with _lock:
        _pending.update(counts)


def drain() -> dict[str, float]:
    with _lock:
        counts: dict[str, float] = dict(_pending)
        _pending.clear()
    return counts


def flush() -> None:
    if counts := drain():
        try:
            with statement():
                Tally.objects.create(minute=this_minute(), counts=counts)
        except BaseException:
            absorb(counts)
            raise


@contextmanager
def counting_rows(**labels: object) -> Iterator[None]:
    """Inside a transaction: the count of its bulk rows commits with them, so no kill or rollback can skew it."""
    token = _loaded.set(tables := Counter[str]())
    try:
        yield
    finally:
        _loaded.reset(token)
    if counts := {_key("rows", labels | {"table": table}): rows for table, rows in tables.items() if rows}:
        Tally.objects.create(minute=this_minute(), counts=counts)


def loaded(table: str, rows: int) -> None:
    if (tables := _loaded.get()) is not None:
        tables[table] += rows


def compact() -> None:
    with writing():
        lock_until_commit("metrics")
        oldest, merged = this_minute() - KEPT_MINUTES, defaultdict[int, Counter[str]](Counter)
        rows = list(Tally.objects.order_by("pk")[:_COMPACTED_AT_ONCE])
        minutes = [row.minute if row.minute >= oldest else 0 for row in rows]
        sharing = Counter(minutes)
        taken = []
        for row, minute in zip(rows, minutes, strict=True):
            if sharing[minute] > 1 or minute != row.minute:
                merged[minute].update(row.counts)
                taken.append(row.pk)
        Tally.objects.filter(pk__in=taken).delete()
        Tally.objects.bulk_create(Tally(minute=minute, counts=counts) for minute, counts in merged.items())


class Reading:
    """All counts, from one query."""

    def __init__(self) -> None:
        self.minute = this_minute()
        self._minutes = defaultdict[int, Counter[str]](Counter)
        for minute, counts in Tally.objects.values_list("minute", "counts").iterator():
            self._minutes[minute].update(counts)

    def series(self, name: str, minutes: range | None = None, **having: object) -> list[tuple[Labels, float]]:
        """Totals for each set of labels: of those minutes, or since the database was made."""
        totals: Counter[str] = Counter()
        for minute, counts in self._minutes.items():
            if minutes is None or minute in minutes:
                totals.update({key: n for key, n in counts.items() if key.partition(" ")[0] == name})
        found = [(dict(pair.split("=") for pair in key.split()[1:]), n) for key, n in sorted(totals.items())]
        return [(labels, n) for labels, n in found if all(labels.get(k) == str(v) for k, v in having.items())]

    def total(self, name: str, minutes: range | None = None, **having: object) -> float:
        return sum(n for _, n in self.series(name, minutes, **having))

    def last(self, minutes: int) -> range:
        """The present minute is among them."""
        return range(self.minute - minutes + 1, self.minute + 1)

    def histograms(self, name: str, minutes: range | None = None) -> list[tuple[Labels, list[float]]]:
        """For each set of labels, how many fell into each of BUCKETS."""
        found: dict[tuple[tuple[str, str], ...], list[float]] = {}
        for labels, n in self.series(name, minutes):
            at = bisect.bisect_left(BUCKETS, float(labels.pop("le")))
            found.setdefault(tuple(labels.items()), [0] * len(BUCKETS))[at] += n
        return [(dict(labels), counts) for labels, counts in found.items()]


def quantile(counts: list[float], share: float) -> float:
    """Estimated as Prometheus does: evenly spread within a bucket, and never past the last finite bound."""
    rank, lower = share * sum(counts), 0.0
    for upper, n in zip(BUCKETS[:-1], counts, strict=False):
        if n and rank <= n:
            return lower + (upper - lower) * rank / n
        rank, lower = rank - n, upper
    return lower
