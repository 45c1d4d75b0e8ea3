"""What validators have reported of their progress. It is kept in memory."""

import threading
import time

from django.conf import settings

from sync.records import Json, timestamp

_MOST = 10_000  # a stream's; the longest silent give way


class Validators:
    def __init__(self) -> None:
        self._reports: dict[str, tuple[int, float | None, float]] = {}
        self._lock = threading.Lock()

    def report(self, name: str, height: int, block_time: float | None) -> None:
        with self._lock:
            self._reports.pop(name, None)
            self._reports[name] = (height, block_time, time.time())
            if len(self._reports) > _MOST:
                del self._reports[next(n for n in self._reports if n not in settings.SYNC.expected_validators)]

    def describe(self, head: int | None) -> Json:
        expected, patience, now = settings.SYNC.expected_validators, settings.SYNC.heartbeat_seconds, time.time()
        with self._lock:
            self._reports = {n: r for n, r in self._reports.items() if n in expected or now - r[2] <= 2 * patience}
            reports = dict(self._reports)
        blank = dict.fromkeys(("applied_height", "applied_block_time", "last_seen", "lag_blocks"))
        rows: dict[str, Json] = {name: blank | {"status": "absent"} for name in expected}
        for name, (height, block_time, seen) in reports.items():
            lag = None if head is None else max(head - height, 0)
            rows[name] = dict(zip(blank, (height, block_time, timestamp(seen), lag), strict=True))
            rows[name]["status"] = "unknown" if lag is None else "known"
            if now - seen > patience:
                rows[name] |= {"status": "stale", "evicted_at": timestamp(seen + patience)}
        states = [row["status"] for row in rows.values()]
        unknown = states.count("unknown")
        return {
            "validators": rows,
            "total": states.count("known") + unknown,
            "expected_total": len(expected) or None,
            "unknown_count": unknown,
        }
