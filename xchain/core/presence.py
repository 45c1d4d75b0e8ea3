"""Each long-running process shows in the database that it lives, and frees the locks of those that hang."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.db import Error, connection
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from xchain.core import installation, metrics, threads
from xchain.core.complaints import Complaint
from xchain.core.database import is_sqlite, statement
from xchain.core.models import Process

log = logging.getLogger(__name__)

BEAT_SECONDS = 2
SILENT_SECONDS = 10  # then a process counts as down
_HUNG_SECONDS = 5  # then it may hold up no other
_FAREWELL_SECONDS = 2

_END_HUNG_SESSIONS = f"""
    SELECT label, pg_terminate_backend(pid) FROM pg_stat_activity JOIN xchain_process ON name = application_name
    WHERE seen_at < now() - interval '{_HUNG_SECONDS} seconds' AND pid IN (
        SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock')
"""


def since(column: str, seconds: float) -> Q:
    """By the database's clock, which all machines share."""
    return Q(**{f"{column}__gte": Now() - timedelta(seconds=seconds)})


def live() -> QuerySet[Process]:
    return Process.objects.filter(since("seen_at", SILENT_SECONDS))


def silent() -> QuerySet[Process]:
    return Process.objects.exclude(since("seen_at", SILENT_SECONDS))


@contextmanager
def present(role: str, details: Callable[[], dict[str, Any]] = dict, label: str = "") -> Iterator[None]:
    """`details` is called at every beat, and must not wait for a lock."""
    host, name, stop, shown = socket.gethostname(), installation.process(), threading.Event(), threading.Event()
    label, fixed = label or f"{host}:{os.getpid()}", {"host": host, "started": time.time()}

    def beat() -> None:
        own = Process(name, role, label, fixed | details(), Now())
        with statement():
            Process.objects.bulk_create([own], update_conflicts=True, unique_fields=["name"],
                                        update_fields=["details", "seen_at"])  # fmt: skip
            metrics.flush()
        if not is_sqlite():
            with connection.cursor() as cursor:
                cursor.execute(_END_HUNG_SESSIONS)
                for other, _ in cursor.fetchall():
                    log.warning("%s hangs with a lock; its transaction was rolled back", other)

    def keep_beating() -> None:
        complaint = Complaint(log, "this process cannot report to the database")
        while not stop.is_set():
            with complaint.catching():
                beat()
            shown.set()
            stop.wait(BEAT_SECONDS)
        with suppress(Error, OSError), statement():
            metrics.flush()
            Process.objects.filter(pk=name).delete()
        connection.close()

    thread = threads.start(keep_beating)
    try:
        shown.wait(BEAT_SECONDS)
        yield
    finally:
        stop.set()
        thread.join(_FAREWELL_SECONDS)
