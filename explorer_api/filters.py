"""Conditions on a table's rows, with the indexes that lead to those rows in key order.

A planner that must pick among two conditions' indexes and the key's can be wrong by the size of the table. So a
condition is written in a form that no index serves, and the index is chosen here, by looking at each.
"""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

from django.db.models import Case, F, Model, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.lookups import Exact, IsNull

from explorer_api.coverage import progress
from indexer.evm.transfers import ERC20
from indexer.models import CORE, BlockRow, Chain, LogTopics, TokenTransfer
from indexer.stages.topics import Topics
from xchain.core import keys, spans

_SAMPLE = 200  # entries of an index, by whose spread its density is judged
_MOST_HOLES = 4

Bounds = tuple[int, int]


class _Only(Exact):
    """Given plain equality and a common value, PostgreSQL walks the whole table in key order, hoping to meet it soon.

    In this form the column stays in the ORDER BY, which only its own index serves.
    """

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        (column, own), (value, given) = self.process_lhs(compiler, connection), self.process_rhs(compiler, connection)
        return f"{column} = ANY(ARRAY[{value}])", [*own, *given]


class Walk(NamedTuple):
    """One value's entries in the index on a column. Without a column, the whole table."""

    table: type[Model]
    column: str | None = None
    value: bytes | int | None = None
    key: str = "pk"
    also: Q = Q()


Lead = tuple[Walk, ...]  # every wanted row is in one of them


class Filter(NamedTuple):
    where: Q
    leads: Sequence[Lead] = ()
    stage: str | None = None  # whose rows it rests on, if not the core index's
    partial: Q = Q()  # what follows from it, and lets a partial index serve
    exact: bool = False  # whether its one lead has only wanted rows


def opaque(where: Q) -> Q:
    """The same condition, in a form that no index serves and that a planner expects nearly all rows to meet."""
    return ~Q(Exact(Case(When(where, then=1), default=0), 0)) if where else where


def among(model: type[BlockRow], where: Q, key: str = "pk") -> Q:
    """Looks each row up by its key."""
    return Q(IsNull(Subquery(model._default_manager.filter(opaque(where), pk=OuterRef(key)).values("pk")), False))


def column(model: type[BlockRow], value: bytes, *names: str) -> Filter:
    """One of these indexed columns has the value."""
    lead = tuple(Walk(model, name, value) for name in names)
    return Filter(reduce(or_, (Q(**{name: value}) for name in names)), [lead], exact=True)


def topic(position: int, value: bytes) -> Filter:
    name, word = f"topic{position}", value.rjust(32, b"\0")
    return Filter(Q(**{name: word}), [(Walk(LogTopics, name, word[-LogTopics.TAIL :]),)])


def standard(number: int) -> Filter:
    return Filter(Q(standard=number), partial=Q() if number == ERC20 else Q(token_id__isnull=False))


def nft(token: bytes, token_id: int) -> Filter:
    lead = (Walk(TokenTransfer, "token", token, also=Q(token_id=token_id)),)
    return Filter(Q(token=token, token_id=token_id), [lead])


def all_of(some: Sequence[Filter]) -> Filter:
    return Filter(
        reduce(and_, (one.where for one in some), Q()),
        [lead for one in some for lead in one.leads],
        next((one.stage for one in some if one.stage), None),
        reduce(and_, (one.partial for one in some), Q()),
        len(some) == 1 and some[0].exact,
    )


def any_of(some: Sequence[Filter]) -> Filter:
    """Each needs a lead. Its first is used, or where all have the same leads, those are."""
    shared = [lead for lead in some[0].leads if all(lead in one.leads for one in some)]
    either = tuple(dict.fromkeys(walk for one in some for walk in one.leads[0]))
    return Filter(reduce(or_, (one.where for one in some)), shared if either in shared else [either, *shared])


def first_keys(
    model: type[BlockRow], chain: Chain, wanted: Filter, bounds: Bounds, descending: bool, count: int, skip: int = 0
) -> QuerySet[Any] | list[int]:
    """Keys that include those of `count` wanted rows, which follow the first `skip`."""
    whole: Lead = (Walk(model),)
    lead = _sparsest(chain, wanted.leads, bounds, descending) if wanted.leads else whole
    parts = [(walk, bounds) for walk in lead]
    if any(walk.table is LogTopics for walk in lead):
        plain = next((lead for lead in wanted.leads if all(walk.table is not LogTopics for walk in lead)), whole)
        parts += [(walk, hole) for hole in _without_topics(chain, bounds) for walk in plain]
    walks = []
    # One short walk for each index, where OR would collect every match before sorting.
    for walk, within in parts:
        check = opaque(wanted.where) & wanted.partial if walk.table is model else among(model, wanted.where, walk.key)
        walks.append(entries(walk, within, descending).filter(Q() if wanted.exact else check)[: skip + count])
    if skip:
        return sorted({key for walk in walks for key in walk}, reverse=descending)[skip : skip + count]
    if len(walks) == 1:
        return walks[0]
    first, *others = [model._default_manager.filter(pk__in=walk).values("pk") for walk in walks]
    return first.union(*others, all=True)


def entries(walk: Walk, bounds: Bounds, descending: bool) -> QuerySet[Any, Any]:
    """Its keys, in order."""
    found, order = walk.table._default_manager.filter(walk.also, **{f"{walk.key}__range": bounds}), [walk.key]
    if walk.column:
        found, order = found.filter(_Only(F(walk.column), walk.value)), [walk.column, walk.key]
    return found.order_by(*(f"-{name}" if descending else name for name in order)).values_list(walk.key, flat=True)


def _sparsest(chain: Chain, leads: Sequence[Lead], bounds: Bounds, descending: bool) -> Lead:
    """The one that gets furthest in a few entries."""
    if len(leads) == 1:
        return leads[0]
    walks = list(dict.fromkeys(walk for lead in leads for walk in lead))
    samples = [Subquery(entries(walk, bounds, descending)[_SAMPLE : _SAMPLE + 1]) for walk in walks]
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
