"""Brings over what neither events nor snapshots carry, and repairs drift."""

from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import quote as escape

import msgspec

from sync.client.peer import Peer
from sync.errors import Misfit, Moved, Refused
from sync.mariadb import digests, events, log, verification
from sync.mariadb.draft import Draft
from sync.mariadb.layouts import OWN_COLUMNS
from sync.mariadb.session import numbers, quote
from sync.mariadb.store import Store
from sync.mariadb.writing import add_lookups, drop_repeated_blocks, integers, only, replace_rows
from sync.records import Document, Json, Mark, Part, Question
from xchain.core.errors import one_line
from xchain.core.threads import in_background

Differences = dict[str, list[int]]  # table: buckets
_BUCKETS_A_REQUEST = 64
_APPENDED = ("events", "state_tree_nodes", "sync_meta")  # besides the lookups
_PAGE = 100_000


class _Table(msgspec.Struct):
    columns: list[str]
    buckets: dict[int, str]


def _at_tip(store: Store, fields: Json, tip: Mark) -> None:
    events.check_version(store.layout, fields.get("schema_version"))
    if not isinstance(theirs := fields.get("tip"), dict) or theirs.get("identity") != tip.identity:
        raise Moved("the source is at another block")


def audit(store: Store, peer: Peer, *, full: bool, since: dict[str, int]) -> Differences:
    """A light audit skips scoped tables but `tokens`, and reads appended ones from the bucket in `since`."""
    if not (tip := store.tip()):
        return {}
    layout, skipped = store.layout, {*store.layout.scoped, "balances"} - {"tokens"}
    wanted = {table: 0 if full else since.get(table, 0) for table in store.replicated() if full or table not in skipped}
    query = "" if full else "?tables=" + ",".join(f"{escape(table)}:{first}" for table, first in wanted.items())
    asked = in_background(peer.get, peer.path("digests", query), 3600)
    ours = {table: digests.by_bucket(store, table, first) for table, first in wanted.items()}
    _at_tip(store, reply := asked.result() or {}, tip)
    try:
        theirs = msgspec.convert(reply.get("tables"), dict[str, _Table], str_keys=True)
    except msgspec.ValidationError as error:
        raise Refused(f"its digests are malformed: {one_line(error)}") from None
    found = {}
    for table, other in theirs.items():
        if table not in ours or ours[table]["columns"] != other.columns:
            raise Misfit(f"the replica's table {one_line(table, 64)} is missing or has other columns")
        own = {int(at): digest for at, digest in ours[table]["buckets"].items()}
        if wrong := sorted(at for at in {*own, *other.buckets} if own.get(at) != other.buckets.get(at) and at >= 0):
            found[table] = wrong
        if table in layout.lookups or table in _APPENDED:
            since[table] = max(min(wrong, default=max(own, default=since.get(table, 0))) - 1, 0)
    return found


def repair(draft: Draft, peer: Peer, differences: Differences) -> Question | None:
    """Returns what other sources must confirm."""
    store, tip, layout = draft.store, draft.tip(), draft.store.layout
    for table, buckets in differences.items():  # all first, since a row may have moved between buckets
        if table not in layout.lookups:
            store.session.rows(f"DELETE FROM {quote(table)} WHERE {digests.within(store, table, buckets)}")
    pairs = [(table, at) for table, buckets in differences.items() for at in buckets]
    removed = sum(
        _copy_buckets(store, peer, tip, pairs[at : at + _BUCKETS_A_REQUEST])
        for at in range(0, len(pairs), _BUCKETS_A_REQUEST)
    )
    drop_repeated_blocks(store, 0 if "blocks" in differences else tip.height)
    if "sync_meta" in differences:
        log.match_blocks(store, differences["sync_meta"][0] * digests.BUCKET)
    if (now := store.tip()) != tip:
        raise Refused(f"its rows end at block {now and now.height}, or at another block {tip.height} than it announced")
    hashed = removed or verification.HASHED & differences.keys()
    verification.insist(verification.everything(store) if hashed else verification.state(store, tip.height))
    voted = tuple(store.scoped() if removed else store.scoped().keys() & differences.keys())
    return Question(voted) if voted else None


def _copy_buckets(store: Store, peer: Peer, tip: Mark, pairs: list[tuple[str, int]]) -> int:
    """Returns how many lookup rows went."""
    wanted: Differences = defaultdict(list)
    sent: dict[str, set[int]] = defaultdict(set)
    for table, at in pairs:
        wanted[table].append(at)
    with peer.document(peer.path("buckets", "?tables=" + ",".join(f"{escape(t)}:{at}" for t, at in pairs))) as document:
        if document is None:
            raise Moved("the source no longer serves this stream")
        _at_tip(store, document.fields, tip)
        for part in document.parts:
            if part.section != "tables" or part.table not in wanted:
                raise Refused(f"it sent rows of {one_line(part.table, 64)}, which were not asked for")
            if part.table in store.layout.lookups:
                sent[part.table].update(integers(part, "id"))
                add_lookups(store, part, tip.height)
            else:
                store.insert(part, omit=OWN_COLUMNS.get(part.table, set()) & {"id"})
    removed = 0
    for table in wanted.keys() & store.layout.lookups.keys():
        held = store.session.rows(f"SELECT id FROM {table} WHERE {digests.within(store, table, wanted[table])}")
        if extra := {key for (key,) in held} - sent[table]:
            store.session.rows(f"DELETE FROM {table} WHERE id IN ({numbers(extra)})")
            removed += len(extra)
    return removed


def pages(store: Store, peer: Peer, table: str, after: int) -> Iterator[Part]:
    while True:
        with peer.document(peer.path("snapshot-rows", f"/{table}?after_id={after}&limit={_PAGE}")) as document:
            if document is None:
                return
            yield from _bare_rows(store, document, table)
        top = document.fields.get("max_id")
        if not (document.fields.get("has_more") and type(top) is int and top > after):
            return
        after = top


def _bare_rows(store: Store, document: Document, table: str) -> Iterator[Part]:
    events.check_version(store.layout, document.fields.get("schema_version"))
    return (part._replace(section="tables", table=table) for part in document.parts)


def copy_table(store: Store, peer: Peer, tip: Mark, table: str, after: int = 0) -> None:
    """Fails if the source gives a lookup's id another meaning than the replica does."""
    for part in pages(store, peer, table, after):
        if table in store.layout.lookups:
            add_lookups(store, part, tip.height)
        else:
            replace_rows(store, part)


def top_up(store: Store, peer: Peer, tip: Mark, known: dict[str, int]) -> None:
    """From xchain-sync, which has no digests. `known` holds, by table, the id up to which nothing is missing."""
    counts = (peer.get(peer.path("status"), 120) or {}).get("table_counts")
    for table in filter(store.catalog.has, store.layout.pageable):
        [(count, top)] = store.session.rows(f"SELECT COUNT(*), MAX(id) FROM {table}")
        top = top or 0
        if not isinstance(counts, dict) or counts.get(table) != count:
            copy_table(store, peer, tip, table, min(known.get(table, 0), top))
        known[table] = 0 if table in store.layout.born else top  # a reorg gives those ids out again
    if store.layout.is_indexer:
        with peer.document(peer.path("snapshot", f"/since/{tip.height}?skip_lookups=1")) as document:
            if document and document.fields.get("block_height") == tip.height:
                for part in document.parts:
                    if part.section == "tables" and part.table in store.layout.whole:
                        replace_rows(store, part)
    elif store.catalog.has("dispensers"):
        with peer.document(peer.path("snapshot-dispensers")) as document:
            if document:
                newest = store.session.value("SELECT MAX(tx_index) FROM transactions") or 0
                store.session.rows("DELETE FROM dispensers")
                for part in _bare_rows(store, document, "dispensers"):
                    store.insert(only(part, (at <= newest for at in integers(part, "tx_index"))))
