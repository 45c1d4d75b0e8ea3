"""Conditions on a table's rows, with the indexes that lead to those rows in key order.

A planner that must pick among two conditions' indexes and the key's can be wrong by the size of the table. So a
condition is written in a form that no index serves, and the index is chosen here, by looking at each.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from django.db.models import Model, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import Exact, IsNull

from explorer_api.coverage import progress
from indexer.evm.transfers import ERC20
from indexer.models import CORE, BlockRow, Chain, LogTopics, TokenTransfer
from indexer.stages.topics import Topics
from xchain.core import keys, spans
from xchain.core.fields import Slice

_SAMPLE = 200  # entries of an index, by whose spread its density is judged
_MOST_HOLES = 4

Bounds = tuple[int, int]


class Walk(NamedTuple):
    """One value's entries in one index."""

    table: type[Model]
    where: Q
    key: str = "pk"


Lead = tuple[Walk, ...]  # every wanted row is in one of them


class Filter(NamedTuple):
    where: Q
    leads: Sequence[Lead] = ()
    stage: str | None = None  # whose rows it rests on, if not the core index's


def equals(name: str, value: bytes) -> Q:
    return Q(Exact(Slice(name, 0, 33), value))


def among(rows: QuerySet[Any], key: str) -> Q:
    """Looks each row up by its key. As EXISTS, this could become a join that reads all of `rows`."""
    return Q(IsNull(Subquery(rows.filter(pk=OuterRef(key)).values("pk")), False))


def column(model: type[BlockRow], value: bytes, *names: str) -> Filter:
    """One of these indexed columns has the value."""
    lead = tuple(Walk(model, Q(**{name: value})) for name in names)
    return Filter(reduce(or_, (equals(name, value) for name in names)), [lead])


def topic(position: int, value: bytes) -> Filter:
    name, word = f"topic{position}", value.rjust(32, b"\0")
    return Filter(Q(**{name: word}), [(Walk(LogTopics, Q(**{name: word[-LogTopics.TAIL :]})),)])


def standard(number: int) -> Filter:
    return Filter(Q(standard=number) if number == ERC20 else Q(standard=number, token_id__isnull=False))


def nft(token: bytes, token_id: int) -> Filter:
    lead = (Walk(TokenTransfer, Q(token=token, token_id=token_id, token_id__isnull=False)),)
    return Filter(equals("token", token) & Q(token_id=token_id), [lead])


def all_of(some: Sequence[Filter]) -> Filter:
    where = reduce(and_, (one.where for one in some), Q())
    return Filter(where, [lead for one in some for lead in one.leads], next((f.stage for f in some if f.stage), None))


def any_of(some: Sequence[Filter]) -> Filter:
    """Each needs a lead. Its first is used, or where all have the same leads, those are."""
    shared = [lead for lead in some[0].leads if all(lead in one.leads for one in some)]
    either = tuple(dict.fromkeys(walk for one in some for walk in one.leads[0]))
    return Filter(reduce(or_, (one.where for one in some)), shared if either in shared else [either, *shared])


def first_keys(
    model: type[BlockRow], chain: Chain, wanted: Filter, bounds: Bounds, descending: bool, count: int
) -> QuerySet[Any]:
    """A subquery whose keys include those of the first `count` wanted rows."""
    whole: Lead = (Walk(model, Q()),)
    lead = _sparsest(chain, wanted.leads, bounds, descending) if wanted.leads else whole
    parts = [(walk, bounds) for walk in lead]
    if any(walk.table is LogTopics for walk in lead):
        plain = next((lead for lead in wanted.leads if all(walk.table is not LogTopics for walk in lead)), whole)
        parts += [(walk, hole) for hole in _without_topics(chain, bounds) for walk in plain]
    table, found = model._default_manager, []
    # One short walk for each index, where OR would collect every match before sorting.
    for walk, within in parts:
        check = wanted.where if walk.table is model else among(table.filter(wanted.where), walk.key)
        found.append(table.filter(pk__in=_entries(walk, within, descending).filter(check)[:count]).values("pk"))
    return found[0].union(*found[1:], all=True)


def _entries(walk: Walk, bounds: Bounds, descending: bool) -> QuerySet[Any, Any]:
    entries = walk.table._default_manager.filter(walk.where, **{f"{walk.key}__range": bounds})
    return entries.order_by(f"-{walk.key}" if descending else walk.key).values(walk.key)


def _sparsest(chain: Chain, leads: Sequence[Lead], bounds: Bounds, descending: bool) -> Lead:
    """The one that gets furthest in a few entries."""
    if len(leads) == 1:
        return leads[0]
    walks = list(dict.fromkeys(walk for lead in leads for walk in lead))
    samples = [Subquery(_entries(walk, bounds, descending)[_SAMPLE : _SAMPLE + 1]) for walk in walks]
    reached = dict(zip(walks, Chain.objects.filter(pk=chain.pk).values_list(*samples)[0], strict=True))
    start, done = bounds[descending], progress(chain)

    def density(lead: Lead) -> float:
        if not done[Topics.name] and any(walk.table is LogTopics for walk in lead):
            return float("inf")
        return sum(1 / (abs(key - start) + 1) for walk in lead if (key := reached[walk]) is not None)

    return min(leads, key=density)


def _without_topics(chain: Chain, bounds: Bounds) -> list[Bounds]:
    """Where the topics stage has not been, the logs themselves must be read."""
    done, asked = progress(chain), range(keys.block_of(bounds[0]), keys.block_of(bounds[1]) + 1)
    holes = spans.without(spans.intersect(done[CORE], [asked]), done[Topics.name])
    if len(holes) > _MOST_HOLES:
        holes = [range(holes[0].start, holes[-1].stop)]
    edges = (chain.bounds(hole.start, hole[-1]) for hole in holes)
    return [(max(low, bounds[0]), min(high, bounds[1])) for low, high in edges]
