"""The search stage: sends blocks, transactions and decoded logs to the engine at SEARCH_URL.

A reorg only notes in the database what is to be deleted, so that it never waits for the engine.
"""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db.models import Q

from indexer import store
from indexer.models import Block, Chain, Log, Resend, SearchIndex, Transaction
from indexer.node.source import NodeSource
from indexer.search import documents, engine
from indexer.stages.base import Progress, Stage
from xchain.core import installation, keys, spans
from xchain.core.database import snapshot

_CHORE_ROWS, _CHORE_SECONDS = 5000, 1


class Search(Stage):
    name = "search"
    optional = True
    job_rows = {Block: 10_000, Transaction: 5000, Log: 10_000}

    def is_on(self, chain: Chain) -> bool:
        return bool(settings.SEARCH_URL)

    def resume(self, chain: Chain, source: NodeSource | None = None) -> None:
        with self._using(chain) as index:
            engine.check(index.name)

    def execute(self, chain: Chain, source: NodeSource | None, span: range) -> None:
        with self._using(chain) as index:
            # Orphans go first. Else a later reorg's deletion would take in what is sent now.
            if not self._delete_orphans(chain, index):
                return
            bounds = chain.bounds(span.start, span[-1])
            with snapshot():
                self.check_generation(chain)
                read = documents.of_blocks(chain, span)
                read += documents.of_transactions(chain, Transaction.objects.filter(pk__range=bounds))
                read += documents.of_logs(chain, Log.objects.filter(pk__range=bounds))
            engine.send(index.name, [(id, document) for id, document in read if document])
            with self._committing_to(index, chain, span):
                pass

    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return SearchIndex.objects.filter(chain=chain, orphans_from__gte=0).exists() or chain.resends.exists()

    def do_chore(self, chain: Chain, source: NodeSource | None = None) -> None:
        deadline = time.monotonic() + _CHORE_SECONDS
        with self._using(chain) as index:
            self._delete_orphans(chain, index)
            while time.monotonic() < deadline and (task := chain.resends.order_by("pk").first()):
                self._resend(chain, index, task)

    def unwind(self, chain: Chain, first: int) -> None:
        """Also for blocks that are not marked done: a job may have sent them."""
        higher = Q(orphans_from=None) | Q(orphans_from__gt=first)
        SearchIndex.objects.filter(higher, chain=chain).update(orphans_from=first)

    def start_afresh(self, chain: Chain, old: SearchIndex | None) -> SearchIndex:
        """Put an empty index in the place of `old`, and forget what was sent."""
        new = SearchIndex(chain=chain, name=f"{installation.name()}-{chain.chain_id}-{secrets.token_hex(4)}")
        engine.create(new.name)
        try:
            with self._committing_to(old, chain):
                new.save()
                store.lock(chain)
                chain.ranges.filter(stage=self.name).delete()
        except store.Overtaken:
            engine.drop(new.name)
            raise
        if old and _is_own(old):
            engine.drop(old.name)
        return new

    def next_span(self, chain: Chain) -> range | None:
        """For a caller that has no runner."""
        pending = self.pending(chain.progress(), range(keys.MAX_BLOCK + 1))
        return store.leading_part(chain, pending[0], self.job_rows) if pending else None

    @contextmanager
    def _using(self, chain: Chain) -> Iterator[SearchIndex]:
        if not (index := SearchIndex.objects.filter(chain=chain).first()) or not _is_own(index):
            index = self.start_afresh(chain, index)
        try:
            yield index
        except engine.IndexGone:
            with suppress(store.Overtaken):  # another process has replaced it
                self.start_afresh(chain, index)

    @contextmanager
    def _committing_to(self, index: SearchIndex | None, chain: Chain, span: range | None = None) -> Iterator[None]:
        with self.committing(chain, span):
            if SearchIndex.objects.filter(chain=chain).values_list("name", flat=True).first() != (index and index.name):
                raise store.Overtaken
            yield

    def _delete_orphans(self, chain: Chain, index: SearchIndex) -> bool:
        """Returns whether none is left."""
        if index.orphans_from is None:
            return True
        if not engine.delete_orphans(index.name, index.orphans_from, chain.generation):
            return False
        with self._committing_to(index, chain):
            SearchIndex.objects.filter(chain=chain).update(orphans_from=None)
        return True

    def _resend(self, chain: Chain, index: SearchIndex, task: Resend) -> None:
        """Part of one contract's history."""
        read: documents.Documents = []
        with snapshot():
            chain.abi_revision = Chain.objects.values_list("abi_revision", flat=True).get(pk=chain.pk)
            if left := spans.without(chain.indexed(self.name), [range(task.next_block)]):
                logs = Log.objects.filter(address=task.address)
                calls = Transaction.objects.filter(recipient=task.address)
                first, last = left[0].start, left[0][-1]
                for rows in (logs, calls):
                    own = rows.filter(pk__range=chain.bounds(first, last)).order_by("pk").values_list("pk", flat=True)
                    last = min([last, *map(keys.block_of, own[_CHORE_ROWS : _CHORE_ROWS + 1])])
                read += documents.of_logs(chain, logs.filter(pk__range=chain.bounds(first, last)))
                read += documents.of_transactions(chain, calls.filter(pk__range=chain.bounds(first, last)))
        engine.send(index.name, read)
        with self._committing_to(index, chain):
            same = chain.resends.filter(pk=task.pk)  # a newer ABI has a task of its own
            same.update(next_block=last + 1) if left and last < left[-1][-1] else same.delete()


def _is_own(index: SearchIndex) -> bool:
    """A copy of a database must leave the original's index alone."""
    return index.name.startswith(installation.name())
