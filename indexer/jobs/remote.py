"""Runs a chain's jobs on Celery workers. Each job is a `Claim` row, and its message only wakes a worker.

What no worker takes is done in this thread: losing the broker or the workers slows things, and stops nothing.
"""

import logging
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

from django.db import Error
from django.db.models import BooleanField, ExpressionWrapper, QuerySet
from django.db.models.functions import Now

from indexer.jobs import claims, orders
from indexer.jobs.job import HEAD, Job, Result
from indexer.jobs.lanes import Lanes
from indexer.jobs.local import Crew, Finished
from indexer.models import Claim
from xchain.core import broker, database, installation, metrics, presence, spans, threads
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

_HEAD_PATIENCE_SECONDS = 0.25
_LOOK_SECONDS = 0.5  # between looks at the claims, when no notice comes
_LANES_SECONDS = 1
_RESEND_SECONDS = 2  # and twice as long each time
_DEAF_SECONDS = 3  # idle workers that take no job for so long have lost the broker
_LOSSES = 3  # of workers over one job

_waiting: dict[str, threading.Event] = {}  # by claim


@dataclass
class _Sent:
    job: Job[Any]
    queue: str
    at: float
    resend_after: float = _RESEND_SECONDS

    @property
    def subject(self) -> tuple[str, int | None]:
        """The same when the job is planned again, though it may then end at another block."""
        return self.job.kind, self.job.span.start if self.job.span else None

    @property
    def patience(self) -> float:
        return _HEAD_PATIENCE_SECONDS if self.job.kind == HEAD else claims.PATIENCE_SECONDS


class CeleryCrew(Crew):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._sent: dict[uuid.UUID, _Sent] = {}
        self._news = threading.Event()
        self._lost: Counter[tuple[str, int | None]] = Counter()
        self._surveyed: tuple[float, Lanes] | None = None
        _hear_of_results()

    def __exit__(self, *exception: object) -> None:
        for id in (abandoned := list(self._sent)):
            self._forget(id)
        with suppress(Error):  # they lapse
            Claim.objects.filter(pk__in=abandoned).delete()
        super().__exit__(*exception)

    @property
    def running(self) -> list[Job[Any]]:
        return [*super().running, *(sent.job for sent in self._sent.values())]

    def hire(self) -> None:
        """Workers come by themselves."""

    @property
    def _lanes(self) -> Lanes:
        if not self._surveyed or time.monotonic() - self._surveyed[0] > _LANES_SECONDS:
            self._surveyed = time.monotonic(), Lanes(self._chain.chain_id)
            self.count = self._surveyed[1].slots or 1
        return self._surveyed[1]

    def _spare(self, kind: str, span: range | None) -> Counter[str]:
        """For each queue that could take the job, its slots less this crew's jobs."""
        slots = self._lanes.slots_for(kind, span) if broker.postman().works else Counter()
        slots.subtract(sent.queue for sent in self._sent.values() if sent.queue in slots)
        return slots

    def room(self, kind: str, free: list[range], *, first: bool = False) -> list[range]:
        parts = self._lanes.cut(kind, free)
        return (
            parts if first else [p for p in parts if max(self._spare(kind, p).values(), default=-len(self._here)) >= 0]
        )

    def elsewhere(self, kind: str) -> list[range]:
        others = claims.alive().filter(chain=self._chain.pk, kind=kind).exclude(owner=installation.process())
        return spans.of_pairs(others.values_list("first", "last"))  # type: ignore[arg-type]

    def start(self, job: Job[Any]) -> None:
        spare = self._spare(job.kind, job.span).most_common()
        # The head must not wait behind history.
        fitting = (queue for queue, slots in spare if job.kind != HEAD or self._rivals(queue).count() < slots)
        if not (queue := next(fitting, None)):
            super().start(job)
            return
        id = uuid.uuid4()
        first, last = (job.span[0], job.span[-1]) if job.span else (None, None)
        self._sent[id], _waiting[str(id)] = _Sent(job, queue, time.monotonic()), self._news
        Claim.objects.create(
            id=id, chain=self._chain.pk, kind=job.kind, first=first, last=last, queue=queue,
            owner=installation.process(), order=orders.write_order(self._access, job), touched_at=Now(),
        )  # fmt: skip
        broker.postman().send(queue, str(id))

    def _rivals(self, queue: str) -> QuerySet[Claim]:
        """The jobs that take up that queue's workers."""
        return claims.alive().filter(queue__in=self._lanes.rivals(queue))

    def call(self, job: Job[Result]) -> Result:
        try:
            return super().call(job)
        finally:
            self.__exit__()

    def finished(self) -> Iterator[Finished]:
        if self._here:
            yield from super().finished()
        elif self._sent:
            database.release()
            self._news.wait(min(_LOOK_SECONDS, *(sent.patience for sent in self._sent.values())))
        self._news.clear()
        held = ExpressionWrapper(presence.since("touched_at", claims.LEASE_SECONDS), BooleanField())
        rows = Claim.objects.filter(pk__in=list(self._sent)).values_list("id", "worker", "result", held)
        states = {id: state for id, *state in rows}
        for id, sent in list(self._sent.items()):
            worker, result, holds = states.get(id, ("gone", None, False))  # a crash of PostgreSQL empties the table
            if result is not None:
                Claim.objects.filter(pk=id).delete()
                del self._lost[sent.subject]
                yield self._forget(id).job, partial(orders.read_result, sent.job, bytes(result))
            elif not worker:
                self._press(id, sent)
            elif not holds:
                Claim.objects.filter(pk=id).delete()
                self._forget(id)
                metrics.count("errors", chain=self._chain.chain_id, type="WorkerLost")
                self._lost[sent.subject] += 1
                if self._lost[sent.subject] < _LOSSES:
                    log.warning(
                        "%s: a worker fell silent over %s, which is planned again", self._chain, _name(sent.job)
                    )
                else:
                    yield sent.job, partial(self._give_up, sent.job)

    def _give_up(self, job: Job[Any]) -> NoReturn:
        raise XchainError(f"{self._chain}: workers keep dying over {_name(job)}; they may be short of memory")

    def _press(self, id: uuid.UUID, sent: _Sent) -> None:
        """Nobody has taken it yet, and its message may be lost."""
        waited = time.monotonic() - sent.at
        deaf = waited >= _DEAF_SECONDS and not self._rivals(sent.queue).exclude(worker="").exists()
        if deaf or waited >= sent.patience or sent.queue not in self._spare(sent.job.kind, sent.job.span):
            if Claim.objects.filter(pk=id, worker="").delete()[0]:
                super().start(self._forget(id).job)
        elif waited >= sent.resend_after:
            sent.resend_after *= 2
            broker.postman().send(sent.queue, str(id))

    def _forget(self, id: uuid.UUID) -> _Sent:
        del _waiting[str(id)]
        return self._sent.pop(id)


def _name(job: Job[Any]) -> str:
    return f"a {job.kind} job" + (f" for {spans.describe(job.span)}" if job.span else "")


@cache
def _hear_of_results() -> None:
    def listen() -> None:
        while True:
            with suppress(Error):  # crews look for themselves meanwhile
                for id in database.Session().notices(installation.process()):
                    if news := _waiting.get(id):
                        news.set()
            time.sleep(1)

    threads.start(listen)
