"""A worker's side of a claim: take it, hold it, do its job, and hand in the result."""

import logging
import threading
from functools import lru_cache
from typing import Any

from django.db import Error, connection
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from indexer import store
from indexer.access import Access
from indexer.jobs import orders
from indexer.jobs.job import HEAD, Job, perform
from indexer.models import Chain, Claim
from indexer.sources import BlockSource
from xchain.core import installation, presence
from xchain.core.errors import XchainError, one_line

log = logging.getLogger(__name__)

LEASE_SECONDS = presence.SILENT_SECONDS
PATIENCE_SECONDS = 30  # for a worker to take a job, before its owner does it
_LAPSED_SECONDS = 600

_TAKE = """UPDATE indexer_claim SET worker = %s, touched_at = now() WHERE id = %s AND worker = '' RETURNING "order" """
_HAND_IN = """
    WITH done AS (UPDATE indexer_claim SET result = %s WHERE id = %s RETURNING owner, id)
    SELECT pg_notify(owner, id::text) FROM done
"""

_held: set[str] = set()


def alive() -> QuerySet[Claim]:
    """Those that wait for a worker, or are being worked on."""
    waiting = Q(worker="") & presence.since("touched_at", PATIENCE_SECONDS)
    return Claim.objects.filter(waiting | presence.since("touched_at", LEASE_SECONDS), result=None)


def sweep() -> None:
    """Remove those whose owner has died."""
    Claim.objects.exclude(presence.since("touched_at", _LAPSED_SECONDS)).delete()


def renew() -> None:
    if held := list(_held):
        Claim.objects.filter(pk__in=held).update(touched_at=Now())


def work(id: str) -> None:
    """A message that comes again, or after its job was withdrawn, finds nothing to take."""
    try:
        if taken := _execute(_TAKE, installation.process(), id):
            _held.add(id)
            _execute(_HAND_IN, orders.write_result(_do(bytes(taken[0]))), id)
    except Error as error:
        connection.close()
        log.error("the database failed, so a job is left to be planned again: %s", one_line(error))
    finally:
        _held.discard(id)


def _execute(query: str, *values: Any) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(query, values)
        return cursor.fetchone()


def _do(data: bytes) -> object:
    try:
        order = orders.read_order(data)
        job = orders.unpack(order.job, Job)  # type: ignore[type-abstract]
        return perform(job, *_reach(order.access, job.kind == HEAD, threading.get_ident()), place="worker")
    except (XchainError, store.Overtaken) as error:
        return error
    except Exception as error:
        connection.close()  # it may be broken
        log.error("a job failed: %s", one_line(error), exc_info=not isinstance(error, Error))
        return error


@lru_cache(64)
def _reach(packed: bytes, head: bool, thread: int) -> tuple[Chain, BlockSource]:
    """A source is kept from job to job, with its connection and what it has learnt of the node."""
    access = orders.unpack(packed, Access)
    return access.chain, access.head_source() if head else access.source()
