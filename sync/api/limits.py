"""Rate limits, in fixed windows in memory. Refused requests count too."""

import math
import threading
import time

from django.conf import settings

_windows: dict[tuple[object, ...], tuple[float, int]] = {}  # its end, and the requests so far
_lock = threading.Lock()
_swept_at = 0.0


def count(limit: str, *key: object) -> dict[str, str]:
    """The reply's headers. They include Retry-After if the request is over the limit."""
    global _swept_at
    most, seconds = settings.SYNC.rates[limit]
    now = time.monotonic()
    with _lock:
        if now - _swept_at > 60:
            _swept_at = now
            for old in [old for old, (end, _) in _windows.items() if end <= now]:
                del _windows[old]
        end, used = _windows.get((limit, *key), (0, 0))
        end, used = _windows[limit, *key] = (end, used + 1) if end > now else (now + seconds, 1)
    reset = str(min(math.ceil(end - now), seconds))
    headers = {
        "RateLimit-Policy": f"{most};w={seconds}",
        "RateLimit-Limit": str(most),
        "RateLimit-Remaining": str(max(most - used, 0)),
        "RateLimit-Reset": reset,
    }
    return headers | ({"Retry-After": reset} if used > most else {})
