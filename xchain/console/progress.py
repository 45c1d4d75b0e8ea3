"""How far a chain and its stages are: as bars, and as time left."""

import threading
import time
from collections import defaultdict, deque
from typing import NamedTuple

from xchain.core import spans

_WIDTH = 1000
_THINNEST = 4  # so that one missing block among millions is seen
_WINDOW_SECONDS, _PATIENCE_SECONDS = 60, 15

_samples: dict[object, deque[tuple[float, int]]] = defaultdict(deque)
_lock = threading.Lock()


class Piece(NamedTuple):
    kind: str
    x: str
    width: str
    title: str


def bar(whole: range, **kinds: list[range]) -> list[Piece]:
    """Later kinds are drawn over earlier ones. Spans that would overlap on the screen are drawn once."""
    pieces = []
    for kind, some in kinds.items():
        reached = -1.0
        for span in spans.intersect(some, [whole]):
            width = max(_WIDTH * len(span) / len(whole), _THINNEST)
            x = min(_WIDTH * (span.start - whole.start) / len(whole), _WIDTH - width)
            if x + width > reached + 1:
                pieces.append(Piece(kind, f"{x:.1f}", f"{width:.1f}", f"{kind.capitalize()}: {spans.describe(span)}"))
                reached = x + width
    return pieces


def seconds_left(name: object, left: int) -> float | None:
    """At the pace at which `left` has fallen while dashboards looked on. Infinite if it has not; None until known."""
    now = time.monotonic()
    with _lock:
        samples = _samples[name]
        while samples and now - samples[0][0] > _WINDOW_SECONDS:
            samples.popleft()
        samples.append((now, left))
        # From the peak: a rollback, or a head that ran away, says nothing of the pace since.
        then, before = max(samples, key=lambda sample: sample[1])
        watched = now - samples[0][0]
    if before > left and now > then:
        return left * (now - then) / (before - left)
    return float("inf") if watched >= _PATIENCE_SECONDS else None
