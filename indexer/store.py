"""Adds blocks to a chain's index and removes them. Any number of processes may do either at once."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from django.db import Error, IntegrityError, connection, transaction

from indexer.evm.records import Header
from indexer.models import CORE, CORE_TABLES, Block, BlockRow, Chain, IndexedRange, Transaction
from indexer.rows import Rows
from xchain.core import bulk, database, keys, metrics, spans, wakeups
from xchain.core.database import writing
from xchain.core.errors import XchainError, one_line


class Halted(XchainError):
    """Nothing is written for this chain until an operator rolls it back."""


class Deposed(Halted):
    """The leader that this work is for leads no more."""


class StorageError(XchainError):
    """The database could not take a write, as on a full disk."""


class Overtaken(Exception):
    """Since these blocks were fetched, someone else has stored them or removed blocks. Plan again."""


class BrokenLink(Exception):
    """Block `number` does not link to its stored neighbour, so one of them is an orphan."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


def hash_at(chain: Chain, number: int) -> bytes | None:
    return _column_at(chain, number, "hash")


def known_hash(chain: Chain, number: int) -> bytes | None:
    """The hash of a block that is stored, or whose child is."""
    return hash_at(chain, number) or _column_at(chain, number + 1, "parent_hash")


def _column_at(chain: Chain, number: int, column: str) -> bytes | None:
    if not 0 <= number <= keys.MAX_BLOCK:
        return None
    return Block.objects.filter(pk=chain.key(number)).values_list(column, flat=True).first()


def has_transactions(chain: Chain, span: range) -> bool:
    return Transaction.objects.filter(pk__range=chain.bounds(span.start, span[-1])).exists()


def refresh(chain: Chain) -> None:
    """Read the generation that the next write is made against. Call it before fetching."""
    names = ("generation", "halt", "profile", "trace_style", "abi_revision", "head", "term")
    for name, value in Chain.objects.values(*names).get(pk=chain.pk).items():
        setattr(chain, name, value)
    _hold_to(chain, chain.term)
    if chain.halt:
        raise Halted(f"{chain} is halted: {chain.halt}")


def _hold_to(chain: Chain, term: int) -> None:
    if chain.mandate not in (None, term):
        raise Deposed(f"{chain} has another leader")


def fenced(chain: Chain) -> AbstractContextManager[None]:
    """Within it, no write of this thread commits once the chain's leader is deposed."""

    def guard() -> None:
        # This weakest of row locks holds off a change of leader until commit, and no other writer.
        lock = "" if database.is_sqlite() else "FOR KEY SHARE"
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT term FROM indexer_chain WHERE ordinal = %s {lock}", [chain.pk])
            _hold_to(chain, cursor.fetchone()[0])

    return nullcontext() if chain.mandate is None else database.guarded(guard)


def lock(chain: Chain) -> None:
    """Take the chain's lock until commit, unless it has halted or lost blocks since `refresh`."""
    now = Chain.objects.select_for_update(no_key=True).values_list("generation", "halt").get(pk=chain.pk)
    if now != (chain.generation, ""):
        raise Overtaken


@contextmanager
def storing(chain: Chain, span: range, *, history: bool = False) -> Iterator[None]:
    """A write transaction whose failure names the blocks."""
    try:
        with writing(bulk=history), metrics.counting_rows(chain=chain.chain_id):
            yield
    except IntegrityError:
        raise
    except (Error, OSError) as error:
        about = f"{chain} {spans.describe(span)}"
        raise StorageError(f"{about}: the database refused the write, and kept none of it: {one_line(error)}") from None


class Run:
    """Checked blocks, each linked to the one before, ready to be written together."""

    def __init__(self, first: Header) -> None:
        self.span = range(first.number, first.number)
        self.parent_hash = self.last_hash = first.parent_hash
        self.batches = [bulk.Batch(model) for model in CORE_TABLES]

    def add(self, header: Header, rows: Rows) -> None:
        if header.parent_hash != self.last_hash:
            raise BrokenLink(header.number, f"its parent hash is not that of block {header.number - 1}")
        self.span, self.last_hash = range(self.span.start, header.number + 1), header.hash
        for batch, table_rows in zip(self.batches, rows, strict=True):
            batch.add(table_rows)


def append(chain: Chain, run: Run, *, history: bool, also: Callable[[], None] = lambda: None) -> None:
    """Write the blocks with their progress, whole or not at all."""
    span = run.span
    try:
        with storing(chain, span, history=history):
            for batch in run.batches:
                batch.load()
            # Last, so that loads run side by side: neighbours cannot see each other's rows before they commit.
            lock(chain)
            if hash_at(chain, span.start - 1) not in (None, run.parent_hash):
                raise BrokenLink(span.start, f"its parent hash is not that of the stored block {span.start - 1}")
            if _column_at(chain, span.stop, "parent_hash") not in (None, run.last_hash):
                raise BrokenLink(span[-1], f"it is not the parent of the stored block {span.stop}")
            mark(chain, CORE, span)
            chain.parked.filter(number__range=(span.start, span[-1])).delete()
            also()
    except IntegrityError as error:
        before = chain.generation
        refresh(chain)
        if chain.generation == before and spans.subtract(span, chain.indexed()) == [span]:
            raise StorageError(
                f"{chain} {spans.describe(span)}: rows of these blocks exist outside any indexed range "
                f"({one_line(error, 100)}); run xchain verify"
            ) from None
        raise Overtaken from None


def mark(chain: Chain, stage: str, span: range) -> None:
    """Record that a stage has done these blocks. The caller holds the chain's lock."""
    touching = list(chain.ranges.filter(stage=stage, first__lte=span.stop, last__gte=span.start - 1).order_by("first"))
    merged = touching[0] if touching else IndexedRange(chain=chain, stage=stage, first=span.start)
    merged.first, merged.last = min(merged.first, span.start), max([span[-1], *(other.last for other in touching)])
    merged.save()
    for other in touching[1:]:
        other.delete()
    transaction.on_commit(wakeups.announce)


def unmark(chain: Chain, stage: str, span: range) -> None:
    kept = spans.without(chain.indexed(stage), [span])
    chain.ranges.filter(stage=stage).delete()
    IndexedRange.objects.bulk_create(IndexedRange(chain=chain, stage=stage, first=s.start, last=s[-1]) for s in kept)


def leading_part(chain: Chain, span: range, most: Mapping[type[BlockRow], int]) -> range:
    """The first blocks of `span`, up to the one in which some table reaches its number of rows."""
    for model, count in most.items():
        rows = model._default_manager.filter(pk__range=chain.bounds(span.start, span[-1])).order_by("pk")
        for key in rows.values_list("pk", flat=True)[count - 1 : count]:
            span = range(span.start, keys.block_of(key) + 1)
    return span


def remove_from(chain: Chain, first: int) -> None:
    """Remove block `first` and all above it, inside the caller's transaction, which must hold the chain's lock."""
    for model in reversed(CORE_TABLES):
        model._default_manager.filter(pk__range=chain.bounds(first)).delete()
    chain.ranges.filter(first__gte=first).delete()
    chain.ranges.filter(last__gte=first).update(last=first - 1)
    chain.parked.filter(number__gte=first).delete()
    chain.generation += 1
    chain.save(update_fields=["generation"])
    transaction.on_commit(wakeups.announce)
