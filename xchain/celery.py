"""The Celery worker, as `celery -A xchain worker` and `xchain worker` start it."""

import gc
import logging
import os
import sys
import warnings
from contextlib import ExitStack
from typing import Any

import django
import msgspec
from celery import signals
from celery.worker.consumer import Consumer
from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
try:
    if not apps.ready:
        django.setup()
except ImproperlyConfigured as error:
    sys.exit(f"xchain: {error}")

from indexer.jobs import claims, lanes
from settings.environment import session_name
from xchain.core import broker, presence, schema, workers
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

app = broker.app
app.task(name=broker.TASK)(claims.work)
app.conf.update(include=list(workers.JOB_MODULES), xchain_scope=lanes.Scope())

_NOT_NEEDED = ("mingle:Mingle", "gossip:Gossip", "delayed_delivery:DelayedDelivery")  # all add queues that apps share


class _Worker:
    def __init__(self) -> None:
        self._running, self._node, self._slots = ExitStack(), "", 1
        self._queues: dict[str, str] = {}

    def prepare(self, options: dict[str, Any], **_: Any) -> None:
        """In the first process, as early as Celery allows."""
        try:
            self._queues = _queues(set(options.get("queues") or ()))
        except XchainError as error:
            sys.exit(f"xchain: {error}")  # Celery would log any other exception, and go on
        finally:
            connection.close()
        steps = Consumer.Blueprint.default_steps
        Consumer.Blueprint.default_steps = [step for step in steps if not step.endswith(_NOT_NEEDED)]

    def subscribe(self, sender: str, instance: Any, **_: Any) -> None:
        """Before it forks. The broker's names replace those of `-Q`."""
        for name in (names := list(self._queues.values())):
            app.amqp.queues.add(broker.durable_queue(name))
        app.amqp.queues.select(names)
        self._node, pool = sender, instance.pool_cls.__module__.rpartition(".")[2]
        self._slots = instance.concurrency if pool == "thread" else 1
        log.info("%s: taking jobs from %s", sender, ", ".join(names))
        warnings.filterwarnings("ignore", "(?s).*optional breaking change")  # about a setting that is made
        gc.freeze()
        if pool == "prefork":
            signals.worker_process_init.connect(self.start)
        else:
            self.start()

    def start(self, **_: Any) -> None:
        """In each process that runs jobs."""
        connection.settings_dict["OPTIONS"]["application_name"] = session_name()
        workers.tune_for_jobs()
        self._running.enter_context(presence.present(lanes.ROLE, self._beat, self._node))

    def _beat(self) -> dict[str, Any]:
        claims.renew()
        return dict(msgspec.to_builtins(lanes.Offer(app.conf.xchain_scope, self._queues, self._slots)))

    def stop(self, **_: Any) -> None:
        self._running.close()


def _queues(selected: set[str]) -> dict[str, str]:
    if not settings.BROKER_URL:
        raise XchainError("a worker needs CELERY_BROKER_URL and PostgreSQL. Without them, run and listen do the jobs")
    if unknown := selected - set(lanes.QUEUES):
        raise XchainError(f"there is no queue {min(unknown)!r}; the queues are {', '.join(lanes.QUEUES)}")
    connection.settings_dict["OPTIONS"].pop("pool", None)  # its threads would not survive the fork
    schema.prepare()
    if not (queues := app.conf.xchain_scope.queues(selected or lanes.QUEUES)):
        raise XchainError("none of those stages has its jobs in those queues")
    return dict(queues)


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _keep_logging(loglevel: int | None = None, **_: Any) -> None:
    logging.getLogger("celery").setLevel(loglevel or logging.WARNING)


_worker = _Worker()
signals.celeryd_init.connect(_worker.prepare)
signals.celeryd_after_setup.connect(_worker.subscribe)
signals.worker_process_shutdown.connect(_worker.stop)
signals.worker_shutdown.connect(_worker.stop)
