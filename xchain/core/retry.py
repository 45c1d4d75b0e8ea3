"""How long to wait between tries."""

import random

from django.conf import settings

TRIES = 10
_LONGEST = 300  # times the first wait
_JITTER = 0.2


def delay(failures: int) -> float:
    """Seconds to wait after so many failures in a row: 1, 2, 4 and so on to 300, give or take a fifth."""
    steps = min(1 << min(failures - 1, 16), _LONGEST)
    return settings.RETRY_SECONDS * steps * random.uniform(1 - _JITTER, 1 + _JITTER)
