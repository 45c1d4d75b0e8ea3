"""The statistics stage: rollups by minute, hour and day, which are the same in whatever order blocks arrive."""

import logging
from collections.abc import Iterator

from django.db import DatabaseError

from indexer import rollups, store, tally
from indexer.models import Block, Chain, Log, Transaction
from indexer.models.statistics import DAY, HOUR, MINUTE, Rollup
from indexer.node.source import NodeSource
from indexer.rollups import Bucket, Stored
from indexer.stages.base import Stage
from indexer.tally import Figures
from xchain.core import keys, spans
from xchain.core.database import snapshot
from xchain.core.errors import one_line

log = logging.getLogger(__name__)


class Statistics(Stage):
    name = "statistics"
    job_rows = {Block: 20_000, Transaction: 25_000, Log: 50_000}
    other_bulk_tables = rollups.TABLES

    def resume(self, chain: Chain, source: NodeSource) -> None:
        try:
            rollups.make_hypertables()
        except DatabaseError as error:  # an older TimescaleDB, or a lack of rights
            log.warning("the rollups stay plain tables, since TimescaleDB refused: %s", one_line(error))

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        with snapshot():
            minutes = tally.by_minute(chain, span)
        with self.committing(chain, span):
            self.check_generation(chain)
            done = chain.indexed(self.name)
            # A block's time is counted with whichever of it and its parent comes second.
            seams = [span.start] * _has(done, span.start - 1) + [span.stop] * _has(done, span.stop)
            parts = [*minutes.items(), *(part for number in seams for part in tally.seam(chain, number).items())]
            for period in (MINUTE, HOUR, DAY):
                added = tally.gathered(parts, period)
                self._add(chain, done, period, added)
                parts = list(added.items())

    def _add(self, chain: Chain, done: list[range], period: int, added: dict[int, Figures]) -> None:
        stored: dict[int, Stored] = {}
        for rows in rollups.among(Rollup, chain, period, added):
            stored |= rollups.read(rows)
        rollups.insert([(Bucket(chain.pk, period, at), added[at]) for at in sorted(added.keys() - stored.keys())])
        for start, (active, before) in stored.items():
            bucket, new = Bucket(chain.pk, period, start), added[start]
            if period != MINUTE:
                earlier = new.totals.first_block < before.last_block
                active += rollups.add_addresses(bucket, new.addresses, may_be_earlier=earlier)
            elif new.addresses:
                known = self._recount(chain, done, start, before, with_logs=False).addresses
                active = len(known.keys() | new.addresses.keys())
            rollups.add_events(bucket, new.events)
            rollups.update(bucket, active, tally.combined([before, new.totals]))

    def unwind(self, chain: Chain, first: int) -> None:
        touched = Rollup.objects.filter(chain=chain, last_block__gte=first)
        whole: dict[int, list[int]] = {MINUTE: [], HOUR: [], DAY: []}
        cut: dict[Bucket, Stored] = {}  # the buckets that keep some of their blocks
        for period, start, lowest in touched.values_list("period", "start", "first_block"):
            if lowest >= first:
                whole[period].append(start)
            else:
                bucket = Bucket(chain.pk, period, start)
                cut[bucket] = rollups.read(bucket.rows(Rollup))[start]
        for period, starts in whole.items():
            for model in rollups.TABLES:
                for rows in rollups.among(model, chain, period, starts):
                    rows.delete()
        if cut:
            self._cut(chain, first, cut)

    def _cut(self, chain: Chain, first: int, cut: dict[Bucket, Stored]) -> None:
        done = chain.indexed(self.name)
        active = {bucket: stored.active_addresses for bucket, stored in cut.items()}
        orphans = range(first, max(stored.totals.last_block for stored in cut.values()) + 1)
        for span in self._parts(chain, done, orphans):
            minutes = tally.by_minute(chain, span).items()
            for period in (MINUTE, HOUR, DAY):
                for start, gone in tally.gathered(minutes, period).items():
                    if (bucket := Bucket(chain.pk, period, start)) in cut:
                        rollups.remove_events(bucket, gone.events)
                        if period != MINUTE:
                            active[bucket] -= rollups.remove_addresses(bucket, gone.addresses, first)
        # A lowest price cannot be subtracted. So minutes are counted again, and the rest summed from them.
        kept = spans.without(done, [range(first, keys.MAX_BLOCK + 1)])
        for bucket in sorted(cut):
            if bucket.period == MINUTE:
                left = self._recount(chain, kept, bucket.start, cut[bucket].totals)
                rollups.update(bucket, len(left.addresses), left.totals)
            else:
                shorter = Rollup.objects.filter(chain=chain, period=MINUTE if bucket.period == HOUR else HOUR)
                inside = rollups.read(shorter.filter(start__gte=bucket.start, start__lt=bucket.start + bucket.period))
                rollups.update(bucket, active[bucket], tally.combined([part.totals for part in inside.values()]))

    def _recount(
        self, chain: Chain, done: list[range], minute: int, stored: tally.Totals, *, with_logs: bool = True
    ) -> Figures:
        """A minute, from those of its blocks that are `done`."""
        parts: list[tuple[int, Figures]] = []
        for span in self._parts(chain, done, range(stored.first_block, stored.last_block + 1)):
            parts += tally.by_minute(chain, span, with_logs=with_logs).items()
            parts += tally.seam(chain, span.start).items() if _has(done, span.start - 1) else ()
            parts = list(tally.gathered((part for part in parts if part[0] == minute), MINUTE).items())
        return dict(parts)[minute]

    def _parts(self, chain: Chain, done: list[range], within: range) -> Iterator[range]:
        """In pieces that fit in memory."""
        for rest in spans.intersect(done, [within]):
            while rest:
                yield (part := store.leading_part(chain, rest, self.job_rows))
                rest = rest[len(part) :]


def _has(done: list[range], number: int) -> bool:
    return any(number in span for span in done)
