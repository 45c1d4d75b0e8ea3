"""Keeps count of failing blocks: when to try each again, and when to park it."""

import logging
import math
import threading
import time
from collections import defaultdict
from typing import NamedTuple

from indexer.evm.errors import Invalid
from indexer.ingest import Outcome
from indexer.models import Chain
from xchain.core import metrics, retry, spans
from xchain.core.database import writing

log = logging.getLogger(__name__)

_FAILED_CHECKS = 3


class _Failing(NamedTuple):
    tries: int
    failed_checks: int
    due: float

    @property
    def parked(self) -> bool:
        return self.tries >= retry.TRIES or self.failed_checks >= _FAILED_CHECKS


class Failures:
    """Shared by the head and history of one chain. A new start tries every block afresh."""

    def __init__(self, chain: Chain, *, retry_parked: bool) -> None:
        self._chain, self._retry_parked = chain, retry_parked
        self._blocks: dict[int, _Failing] = {}
        self._lock = threading.Lock()

    def within(self, missing: list[range]) -> dict[int, float]:
        """The failing blocks among those, and when each is due by the monotonic clock (maybe never)."""
        with self._lock:
            return {n: failing.due for n, failing in self._blocks.items() if any(n in span for span in missing)}

    def resting(self) -> list[range]:
        """The failing blocks that are not due."""
        with self._lock:
            return spans.of([n for n, failing in self._blocks.items() if failing.due > time.monotonic()])

    def record(self, outcome: Outcome) -> None:
        for name in {type(error).__name__ for error in outcome.failed.values()}:
            metrics.count("errors", chain=self._chain.chain_id, type=name)
        alike: dict[tuple[str, _Failing], list[int]] = defaultdict(list)
        # Blocks that failed together are due together, so that one request retries them.
        due = {tries: time.monotonic() + retry.delay(tries) for tries in range(1, retry.TRIES + 1)}
        with self._lock:
            for number in [n for n in self._blocks if any(n in span for span in outcome.written)]:
                del self._blocks[number]
            for number, error in outcome.failed.items():
                tries, failed_checks, _ = self._blocks.get(number, (0, 0, 0))
                failing = _Failing(tries + 1, failed_checks + isinstance(error, Invalid), math.inf)
                if not failing.parked or self._retry_parked:
                    failing = failing._replace(due=due[retry.TRIES if failing.parked else failing.tries])
                if failing.due < math.inf:
                    metrics.count("retries", chain=self._chain.chain_id, of="block")
                self._blocks[number] = failing
                alike[str(error), failing].append(number)
        for (cause, failing), numbers in alike.items():
            about = f"{self._chain} {spans.describe(*spans.of(numbers))}"
            if failing.parked:
                self._park(numbers, cause)
                log.error("%s: parked as a gap after %d tries: %s", about, failing.tries, cause)
            else:
                log.warning("%s: not written, will try again: %s", about, cause)

    def _park(self, numbers: list[int], reason: str) -> None:
        with writing():
            Chain.objects.select_for_update(no_key=True).get(pk=self._chain.pk)
            indexed = self._chain.indexed()  # another process may have had more luck
            for number in numbers:
                if not any(number in span for span in indexed):
                    self._chain.parked.update_or_create(number=number, defaults={"reason": reason})
