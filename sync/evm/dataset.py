"""An indexed EVM chain as the server reads it."""

import copy
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from django.db import Error, connection

from indexer import stages, status, store
from indexer.access import Access
from indexer.jobs import crew_type
from indexer.models import CORE, Chain
from indexer.stages.traces import UNAVAILABLE, Traces
from sync.errors import DatabaseFailed
from sync.evm import log, replication, wire
from sync.records import EVM, Json, Mark, Stream
from xchain.core import database
from xchain.core.complaints import Complaint
from xchain.core.errors import one_line

logger = logging.getLogger(__name__)

_HASHING_SECONDS = 1


def stream_of(chain_id: int) -> Stream:
    return Stream(EVM, str(chain_id), "main")


@contextmanager
def _database() -> Iterator[None]:
    try:
        yield
    except Error as error:
        connection.close()
        raise DatabaseFailed(f"the database failed: {one_line(error)}") from None
    finally:
        database.release()


class Index:
    hash_names: tuple[str, ...] = (log.HASH,)
    has_log, circuit = True, "closed"

    def __init__(self, chain: Chain) -> None:
        self.chain, self.stream = chain, stream_of(chain.chain_id)

    def peek(self) -> Mark | None:
        with _database():
            return Reading(self.chain).tip()

    @contextmanager
    def reading(self) -> Iterator["Reading"]:
        with _database(), database.snapshot():
            yield Reading(self.chain)

    def logging(self) -> AbstractContextManager[None]:
        return nullcontext()  # `keep_hashing` does, since history comes in any order

    def tend(self) -> Json:
        return {"replica_seconds_behind": None, "replica_stale": False}

    def narrow(self, event: Json, mode: str) -> Json:
        return event

    def clear_halt(self) -> Json | None:
        return replication.clear_halt(self.chain)

    def keep_hashing(self, stop: threading.Event) -> None:
        access, more = Access(copy.copy(self.chain), []), False
        crew = crew_type()(access, access.chain, access.source())
        complaint = Complaint(logger, f"{self.stream}: hashing stands still")
        while not stop.wait(0 if more else _HASHING_SECONDS):
            more = False
            with complaint.catching(), suppress(store.Halted), _database():
                if job := log.next_job(access.chain):
                    crew.call(job)
                    more = True


class Reading:
    def __init__(self, chain: Chain) -> None:
        self.chain, self.log = chain, log.Log(chain)

    def tip(self) -> Mark | None:
        return next(iter(log.marks(log.stored(self.chain).reverse()[:1])), None)

    def marks(self, first: int, last: int) -> list[Mark]:
        return log.marks(log.stored(self.chain, first, last))

    def marks_after(self, height: int, count: int) -> list[Mark]:
        return log.marks(log.stored(self.chain, height + 1)[:count])

    def events(self, marks: Sequence[Mark], tip: int) -> list[Json]:
        """They only announce: a replica needs a block's rows from one source, and its hash from all."""
        rows = log.stored(self.chain, marks[0].height, marks[-1].height).values_list("parent_hash", "transaction_count")
        return [
            {"schema_version": wire.VERSION, "block_index": mark.height, "block_time": mark.time}
            | mark.hashes
            | {"parent_hash": parent.hex(), "transaction_count": count}
            for mark, (parent, count) in zip(marks, rows, strict=True)
        ]

    def extent(self) -> Json:
        chain = Chain.objects.get(pk=self.chain.pk)
        progress, chosen = chain.progress(), [stage.name for stage in stages.chosen(chain.skipped)]
        return {
            "schema_version": wire.VERSION,
            "ranges": status.pairs(progress[CORE]),
            "stages": {stage.name: status.pairs(progress[stage.name]) for stage in stages.ALL},
            # A backfill leaves no word of what it skipped, so a stage that has never run counts as off.
            "traces_on": Traces.name in chosen and bool(progress[Traces.name]),
            "traces_unavailable": status.pairs(progress[UNAVAILABLE]),
            "trace_style": chain.trace_style,
        }

    def counts(self) -> Json:
        return self.extent() | replication.describe(Chain.objects.get(pk=self.chain.pk))

    def sizes(self) -> Json:
        tip = self.tip()
        unknown = dict.fromkeys(("db_name", "table_count", "data_bytes", "index_bytes", "total_bytes"))
        return unknown | {"block_height": tip and tip.height, "ranges": status.pairs(self.chain.indexed())}
