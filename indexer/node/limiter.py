"""Holds all processes that call one chain's node to its rate limit."""

import time

from xchain.core.workers import CONTEXT


class RateLimiter:
    """Spaces requests evenly, in shared memory. The head may run ahead of history, which then waits the longer."""

    def __init__(self, calls_a_second: int) -> None:
        self._rate = calls_a_second
        self._free_at = CONTEXT.Value("d", 0.0)
        self.largest_batch = max(1, calls_a_second // 10)

    def wait(self, calls: int, *, urgent: bool) -> None:
        lead = self.largest_batch / self._rate if urgent else 0
        lock = self._free_at.get_lock()
        while True:
            locked = lock.acquire(timeout=1)  # a killed worker may never let go
            now = time.monotonic()
            early = self._free_at.get_obj().value - lead - now
            if early <= 0:
                shared = self._free_at.get_obj()
                shared.value = max(shared.value, now) + calls / self._rate
            if locked:
                lock.release()
            if early <= 0:
                return
            time.sleep(early)
