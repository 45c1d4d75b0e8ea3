"""A progress bar with rate and time left; away from a terminal, a line now and then."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)

Report = Callable[[int, int], None]  # blocks done, blocks in all
_LINE_SECONDS = 10


@contextmanager
def progress(label: str, *, bar: bool = True) -> Iterator[Report]:
    started = shown = time.monotonic()

    def figures(done: int, total: int) -> str:
        rate = done / max(time.monotonic() - started, 1e-6)
        left = timedelta(seconds=round((total - done) / rate)) if done > 0 else "unknown"
        return f"{done}/{total} blocks, {rate:.0f} blocks/s, time left {left}"

    def line(done: int, total: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _LINE_SECONDS:
            shown = time.monotonic()
            log.info("%s: %s", label, figures(done, total))

    if not (bar and sys.stderr.isatty()):
        yield line
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress

    with Progress(label, BarColumn(), "{task.description}", console=Console(stderr=True)) as display:
        task = display.add_task("", total=None)
        yield lambda done, total: display.update(task, completed=done, total=total, description=figures(done, total))
