"""Background calls that do not hold up the process's exit, as an executor's would."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")

GRACE_SECONDS = 2  # for steps under way at a stop; one that takes longer is cut off, which loses nothing


def start(loop: Callable[[], object]) -> threading.Thread:
    (thread := threading.Thread(target=loop, daemon=True)).start()
    return thread


def join(threads: Iterable[threading.Thread], seconds: float = GRACE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))


def in_background(function: Callable[..., T], *args: Any) -> Future[T]:
    future: Future[T] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    start(call)
    return future
