"""An EVM chain's transparency log. Its entries are the indexed blocks; a background job hashes whole epochs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from indexer import store
from indexer.jobs import HASHING, Job
from indexer.models import CORE, Block, Chain
from sync import merkle
from sync.models import Epoch
from sync.records import Json, Mark
from xchain.core import keys, spans

HASH = "block_hash"
_JOB_BLOCKS = 20_000


def _progress_name(size: int) -> str:
    """Progress is trimmed by every reorg, and starts afresh with another epoch size."""
    return f"hashing {size}"


def marks(rows: Any) -> list[Mark]:
    return [
        Mark(number, time, {HASH: digest.hex()}, digest.hex())
        for number, time, digest in rows.values_list("number", "timestamp", "hash")
    ]


def stored(chain: Chain, first: int = 0, last: int = keys.MAX_BLOCK) -> Any:
    first, last = max(first, 0), min(last, keys.MAX_BLOCK)
    return (
        Block.objects.filter(pk__range=chain.bounds(first, last)).order_by("pk")
        if first <= last
        else Block.objects.none()
    )


def _whole_epochs(some: list[range]) -> list[range]:
    """The blocks of the epochs that lie wholly within these."""
    size = settings.SYNC.epoch_size
    inner = (range(-(-max(span.start - 1, 0) // size) * size + 1, span[-1] // size * size + 1) for span in some)
    return list(filter(None, inner))


def next_job(chain: Chain) -> "Hash | None":
    """A bounded part of what is left."""
    size, progress = settings.SYNC.epoch_size, chain.progress()
    pending = spans.without(_whole_epochs(progress[CORE]), _whole_epochs(progress[_progress_name(size)]))
    return Hash(pending[0][: max(_JOB_BLOCKS // size, 1) * size], size) if pending else None


@dataclass
class Hash(Job[None]):
    span: range = field()
    size: int  # of an epoch

    kind = HASHING

    def run(self, chain: Chain, source: object) -> None:
        store.refresh(chain)
        if not spans.subtract(self.span, chain.indexed()):  # else a reorg has come between
            _hash_epochs(chain, self.span, self.size)


def _hash_epochs(chain: Chain, span: range, size: int) -> None:
    leaves = [merkle.leaf(mark.hashes.values()) for mark in marks(stored(chain, span.start, span[-1]))]
    epochs = [
        Epoch(chain=chain, epoch=span[at] // size + (size > 1), start_block=span[at], end_block=span[at] + size - 1,
              merkle_root=merkle.root(leaves[at : at + size]), leaf_count=size)
        for at in range(0, len(leaves), size)
    ]  # fmt: skip
    with suppress(store.Overtaken), store.storing(chain, span, history=True):
        store.lock(chain)
        Epoch.objects.filter(chain=chain, epoch__range=(epochs[0].epoch, epochs[-1].epoch)).delete()
        Epoch.objects.bulk_create(epochs, 500)
        store.mark(chain, _progress_name(size), span)


class Log:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def span(self) -> range:
        indexed = self._chain.indexed()
        return range(indexed[0].start, indexed[-1].stop) if indexed else range(0)

    def entries(self, first: int, last: int) -> Sequence[Mark]:
        return marks(stored(self._chain, first, last))

    def page(self, skip: int, count: int) -> tuple[int, list[Json]]:
        indexed, found = self._chain.indexed(), list[Mark]()
        for span in reversed(indexed):
            if wanted := span[::-1][skip : skip + count - len(found)]:
                found += reversed(self.entries(wanted[-1], wanted[0]))
            skip = max(skip - len(span), 0)
        return sum(map(len, indexed)), [{"block_index": m.height, "block_time": m.time} | m.hashes for m in found]

    def epoch(self, number: int | None = None) -> Json | None:
        size = settings.SYNC.epoch_size
        done = _whole_epochs(self._chain.indexed(_progress_name(size)))
        number = done[-1][-1] // size if number is None and done else number
        if not (number and any(number * size in span for span in done)):
            return None
        names = ("id", "epoch", "start_block", "end_block", "merkle_root", "leaf_count", "created_at")
        row: Any = Epoch.objects.filter(chain=self._chain, epoch=number, leaf_count=size).values(*names).first()
        return row and row | {"created_at": f"{row['created_at']:%Y-%m-%d %H:%M:%S}"}  # type: ignore[no-any-return]
