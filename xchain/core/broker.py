"""The Celery app, and the sending of messages. A message only wakes a worker, so one may be lost or come twice."""

import logging
import queue
from contextlib import suppress
from functools import cache
from typing import Any

from celery import Celery
from django.conf import settings
from kombu.entity import Exchange, Queue

from xchain.core import threads
from xchain.core.breaker import Breaker
from xchain.core.complaints import Complaint

log = logging.getLogger(__name__)

TASK = "xchain.work"
_PATIENCE_SECONDS = 3
_UNUSED_DAYS = 7  # then RabbitMQ deletes a queue

app = Celery("xchain", fixups=[])  # Django's fix-up would open a new connection for every job
app.conf.update(
    broker_url=settings.BROKER_URL,
    broker_connection_timeout=_PATIENCE_SECONDS,
    broker_connection_max_retries=None,
    broker_connection_retry_on_startup=True,
    broker_channel_error_retry=True,
    broker_transport_options={
        "confirm_publish": True,
        "socket_timeout": 3 * _PATIENCE_SECONDS,
        "socket_connect_timeout": _PATIENCE_SECONDS,
    },
    accept_content=["json"],
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_ignore_result=True,
    worker_prefetch_multiplier=1,
    worker_cancel_long_running_tasks_on_connection_loss=False,  # a job needs no broker to finish
    worker_enable_remote_control=False,  # its exchange is shared by all apps on a broker
)


def durable_queue(name: str) -> Queue:
    arguments = {"x-queue-type": "quorum", "x-quorum-initial-group-size": 3, "x-expires": _UNUSED_DAYS * 86_400_000}
    return Queue(name, Exchange(""), name, queue_arguments=arguments)  # type: ignore[no-untyped-call]


class Postman:
    """Sends from a thread of its own, so that a broker that hangs holds up nobody."""

    def __init__(self) -> None:
        self._outbox: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._breaker = Breaker(failures=2, open_seconds=_PATIENCE_SECONDS)
        self._complaint = Complaint(log, "the broker takes no messages, so this process does the jobs itself")
        self._link: Any = None
        threads.start(self._deliver)

    @property
    def works(self) -> bool:
        return self._breaker.state != "open"

    def send(self, queue_name: str, claim: str) -> None:
        self._outbox.put((queue_name, claim))

    def _deliver(self) -> None:
        while True:
            queue_name, claim = self._outbox.get()
            while self.works and not self._publish(queue_name, claim):
                pass  # the first failure is often of an old connection

    def _publish(self, queue_name: str, claim: str) -> bool:
        try:
            if not self._link:
                self._link = app.connection_for_write(heartbeat=0)
                self._link.ensure_connection(max_retries=0)
            app.send_task(
                TASK, [claim], queue=durable_queue(queue_name), declare=[], connection=self._link, retry=False,
                timeout=_PATIENCE_SECONDS, confirm_timeout=_PATIENCE_SECONDS, ignore_result=True,
            )  # fmt: skip
        except Exception as error:
            with suppress(Exception):
                self._link.collect(socket_timeout=0)
            self._link = None
            self._breaker.failed()
            if not self.works:
                self._complaint.make(error)
            return False
        self._breaker.succeeded()
        self._complaint.clear()
        return True


postman = cache(Postman)
