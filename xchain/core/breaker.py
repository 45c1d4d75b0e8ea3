"""A circuit breaker: after many failures in a row, callers are refused at once for a while."""

import time


class Breaker:
    def __init__(self, failures: int = 10, open_seconds: float = 30) -> None:
        self._limit, self._open_seconds = failures, open_seconds
        self._failures, self._failed_at = 0, 0.0

    @property
    def state(self) -> str:
        if self._failures < self._limit:
            return "closed"
        return "open" if time.monotonic() - self._failed_at < self._open_seconds else "half-open"

    def failed(self) -> None:
        self._failures, self._failed_at = self._failures + 1, time.monotonic()

    def succeeded(self) -> None:
        self._failures = 0
