"""The contract of a stage."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django.db import IntegrityError, models
from django.db.models import Q

from indexer import registry, store
from indexer.models import CORE, BlockRow, Chain, Probed
from indexer.node.errors import NodeError
from indexer.node.source import NodeSource
from indexer.node.state import State
from xchain.core import keys, spans

Progress = Mapping[str, list[range]]

_CLOSE_TO_HEAD = 32  # blocks; any node has their state


class Forked(NodeError):
    """The node does not have a stored block, or has another in its place."""


class Stage(ABC):
    name: str
    needs: str | None = None  # the stage whose blocks it follows, if not the core index
    parallel = False  # whether several of its jobs may run at once
    in_order = False  # whether it can only go on from where it stopped
    from_start = False  # whether it needs the blocks below those asked for
    optional = False  # whether the index is well without it, so that its failure is no fault of the chain
    resume_seconds = math.inf
    job_rows: Mapping[type[BlockRow], int]  # a job ends at the block in which a table reaches this many
    block_tables: tuple[type[BlockRow], ...] = ()  # emptied by key range
    other_bulk_tables: tuple[type[models.Model], ...] = ()

    @property
    def bulk_tables(self) -> tuple[type[models.Model], ...]:
        return (*self.block_tables, *self.other_bulk_tables)

    def is_on(self, chain: Chain) -> bool:
        """False while it has nothing to work with."""
        return True

    def pending(self, progress: Progress, scope: range) -> list[range]:
        return spans.without(spans.intersect(progress[self.needs or CORE], [scope]), progress[self.name])

    @abstractmethod
    def execute(self, chain: Chain, source: NodeSource, span: range) -> str | None:
        """Do these blocks, or some of them, and commit that with `committing`. Returns news for the operator."""

    def resume(self, chain: Chain, source: NodeSource) -> None:  # noqa: B027
        """Called before a process gives it work, and again after every `resume_seconds`."""

    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        """Whether it has work that belongs to no pending block."""
        return False

    def do_chore(self, chain: Chain, source: NodeSource) -> None:  # noqa: B027
        """A bounded part of that work."""

    def unwind(self, chain: Chain, first: int) -> None:
        """Forget block `first` and all above it. The caller holds every lock, and trims the progress."""
        for model in self.block_tables:
            model._default_manager.filter(pk__range=chain.bounds(first)).delete()

    def check_generation(self, chain: Chain) -> None:
        """Raise Overtaken now, not after the work. Under the stage's lock, no block can go from here on."""
        if not Chain.objects.filter(pk=chain.pk, generation=chain.generation).exists():
            raise store.Overtaken

    @contextmanager
    def committing(self, chain: Chain, span: range | None = None) -> Iterator[None]:
        """A transaction that marks `span` done. It raises Overtaken if that is done already, or blocks have gone.

        Positions recur after a reorg, so the generation is what ties a write to the blocks that were read for it.
        """
        try:
            with store.storing(chain, span or range(keys.MAX_BLOCK + 1), history=True):
                if not self.parallel:
                    registry.lock_stage(chain, self.name)
                yield
                store.lock(chain)
                if span:
                    if spans.intersect(chain.indexed(self.name), [span]):
                        raise store.Overtaken
                    store.mark(chain, self.name, span)
        except IntegrityError:
            raise store.Overtaken from None


def confirm(chain: Chain, source: NodeSource, number: int) -> None:
    """Raise unless the node still has the stored block, so that what it said by number was of that block."""
    header = source.header(number)
    if not header or header.hash != store.hash_at(chain, number):
        raise Forked(f"{chain} block {number}: the node does not have the stored block")


def recent_state(chain: Chain, source: NodeSource, at_least: int) -> State:
    """Old state is often gone. The stored tip is preferred to the head, since its reorg would be noticed."""
    head, tip = source.head_number(), max((span[-1] for span in chain.indexed()), default=0)
    if head < at_least:
        raise Forked(f"{chain} block {at_least}: the node's head is block {head}")
    return State(source, tip if 0 <= head - tip <= _CLOSE_TO_HEAD else head)


def forget_probes(model: type[Probed], chain: Chain, first: int, **cleared: None) -> None:
    """Remove the addresses first seen from `first` on, and have others read again if their reading is of then."""
    rows = model._default_manager.filter(chain=chain)
    rows.filter(Q(read_at__gte=first) | Q(read_at=None), first_block__gte=first).delete()
    rows.filter(read_at__gte=first).update(read_at=None, **cleared)
