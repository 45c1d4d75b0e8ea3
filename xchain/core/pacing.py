"""Keeps costly work that recurs to a twentieth of the time."""

import time
from collections import deque


class Pace:
    def __init__(self) -> None:
        self._took = deque([0.0], maxlen=3)

    def next_at(self, began: float) -> float:
        """For work that has just ended. It goes by the quickest recent run, since a stall says nothing of the cost."""
        self._took.append(time.monotonic() - began)
        return began + 20 * min(self._took)
