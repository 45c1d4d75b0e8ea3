"""Runs actions in the background. Their state is in the database, where every server can show it."""

import logging
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from django.contrib.admin.models import ADDITION, LogEntry
from django.db import Error, connection, transaction
from django.db.models import Case, F, Q, QuerySet, Value, When
from django.db.models.functions import Now

from indexer import chains
from xchain.console.models import Task
from xchain.core import metrics, presence, threads, workers
from xchain.core.database import release, statement, writing
from xchain.core.errors import XchainError, one_line
from xchain.core.progress import Report
from xchain.core.redaction import redact_urls

log = logging.getLogger(__name__)

Work = Callable[[Report], str]  # gives its outcome, or raises

INTERRUPTED = "interrupted"
_BEAT_SECONDS = 1
_QUICK_SECONDS = 0.3  # an outcome that comes this soon is on the next page already
_LAST_TRIES = 30  # to record the outcome
_MOST_ENDED = 4

_running_here: set[int] = set()


def with_status(rows: QuerySet[Task]) -> QuerySet[Task]:
    """`status` is the state, unless the task's process has gone silent."""
    # A long write on SQLite holds up the beats, but its own process knows better.
    silent = Q(state=Task.RUNNING) & ~presence.since("seen_at", presence.SILENT_SECONDS)
    silent &= ~Q(pk__in=list(_running_here))
    return rows.annotate(status=Case(When(silent, then=Value(INTERRUPTED)), default=F("state")))


def recent(rows: QuerySet[Task]) -> list[Task]:
    """Those that run, and the last few of the day."""
    found = with_status(rows).filter(presence.since("seen_at", 86400)).order_by("-pk")[:100]
    return [task for at, task in enumerate(found) if at < _MOST_ENDED or task.state == Task.RUNNING]


def is_running(title: str) -> bool:
    return any(task.title == title and vars(task)["status"] == Task.RUNNING for task in recent(Task.objects.all()))


def start(user: Any, action: str, title: str, work: Work, *, heavy: bool = False) -> Task:
    """`heavy` work gets a process of its own, so it can be stopped and slows no page. It must pickle."""
    with writing():
        task = Task.objects.create(action=action, title=title, operator=user.get_username(), seen_at=Now())
        note(user, task, ADDITION, "Started.")
    transaction.on_commit(lambda: threads.start(lambda: _supervise(task, work, heavy)).join(_QUICK_SECONDS))
    return task


def note(user: Any, task: Task, flag: int, message: str) -> None:
    LogEntry.objects.log_actions(user.pk, [task], flag, message)


def _supervise(task: Task, work: Work, heavy: bool) -> None:
    _running_here.add(task.pk)
    try:
        _see_through(task, work, heavy)
    finally:
        _running_here.discard(task.pk)
        connection.close()


def _see_through(task: Task, work: Work, heavy: bool) -> None:
    row = Task.objects.filter(pk=task.pk)
    try:
        if heavy:
            with workers.pool(1) as pool:
                state, outcome = _watch(row, pool.submit(_perform, task.pk, work))
        else:
            state, outcome = _watch(row, threads.in_background(_perform, task.pk, work))
    except (*workers.LOST, OSError):
        state, outcome = INTERRUPTED, "Its process ended. What was written is whole; start it again to go on."
    log.info("%s, by %s: %s. %s", task, one_line(task.operator), state, one_line(outcome))
    for _ in range(_LAST_TRIES):
        with suppress(Error):
            with statement():
                row.update(state=state, outcome=outcome, seen_at=Now())
            if heavy and state != Task.DONE:
                chains.ensure_indexes()  # a backfill into empty tables builds them last
            break
        connection.close()
        time.sleep(_BEAT_SECONDS)


def _watch(row: QuerySet[Task], running: Future[tuple[str, str]]) -> tuple[str, str]:
    while not wait([running], _BEAT_SECONDS).done:
        try:
            if row.filter(stop_asked=True).exists():
                return Task.STOPPED, "What was written is whole; start it again to go on."
            with statement():
                row.update(seen_at=Now())
            release()
        except Error:
            connection.close()
    return running.result()


def _perform(pk: int, work: Work) -> tuple[str, str]:
    shown = 0.0

    def report(done: int, total: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _BEAT_SECONDS:
            shown = time.monotonic()
            with statement():
                Task.objects.filter(pk=pk).update(done=done, total=total)

    try:
        return Task.DONE, work(report)
    except XchainError as error:
        return Task.FAILED, str(error)
    except Error as error:
        return Task.FAILED, f"The database failed: {one_line(error)}"
    except Exception as error:
        log.error("task %d failed: %s", pk, redact_urls("".join(traceback.format_exception(error))))
        return Task.FAILED, "It failed unexpectedly; the server's log has the cause."
    finally:
        with suppress(Error):
            metrics.flush()
        connection.close()
