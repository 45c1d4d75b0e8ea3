"""The hash of what a block changed in place. It describes the database right after that block."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from sync.mariadb import changes, hashes
from sync.mariadb.consensus import GATES
from sync.mariadb.store import Store
from sync.records import Row

_STATUS = "(SELECT z.status FROM index_statuses z WHERE z.id = t.{})".format
POLL_OUTCOME = (
    "winning_option", "total_weight", "total_voters", "quorum_met", "min_voters_met", "fail_reason", "decided_early",
    "effective_close_block", "finalized_action_index", "resolved_block", "deposit_resolved",
    "callback_execute_action_index",
)  # fmt: skip


class Listing(NamedTuple):
    path: tuple[str, ...]  # in the preimage
    keys: tuple[str, ...]
    queries: tuple[str, ...]
    distinct: bool = False


def _plain(path: tuple[str, ...], table: str, keys: tuple[str, ...], where: str, **sources: str) -> Listing:
    columns = ", ".join(sources.get(key, f"t.{key}") for key in keys)
    return Listing(path, keys, (f"SELECT {columns} FROM {table} t WHERE {where}",))


@cache
def listings(gates: frozenset[str]) -> list[Listing]:
    return list(_listings(gates))


def _listings(gates: frozenset[str]) -> Iterator[Listing]:
    for table in changes.DEACTIVATED:
        keys: tuple[str, ...] = ("action_index", "deactivation_block")
        yield _plain(("deactivations", table), table, keys, "t.deactivation_block = {height} + {delay}")
    for table, log in changes.SLASH_LOGS.items():
        named = (
            f"SELECT l.stake_action_index FROM {log} l WHERE l.block_index = {{height}} AND l.target_table = '{table}'"
        )
        yield _plain(("slashes", table), table, ("action_index", "amount"), f"t.action_index IN ({named})")
    for table in changes.REQUESTS:
        keys = ("action_index", "request_status", "resolved_block")
        yield _plain(("request_status", table), table, keys, "t.version = 0 AND t.resolved_block = {height}")
    for table in changes.COOLING:
        where = "t.cooldown_end_block = {height}"
        yield _plain(("cooldown", table), table, ("action_index", "status"), where, status=_STATUS("status_id"))
    refunds = (
        f"SELECT {REFUND_COLUMNS} {changes.refunds(table)} WHERE u.cooldown_end_block = {{height}}"
        for table in changes.COOLING
    )
    yield Listing(("credits",), hashes.LEDGER_KEYS, tuple(refunds))
    heads = changes.archive_heads("1, 6" if "archive_v6" in gates else "1")
    column = "block_index_doge" if "archive_doge_height" in gates else "block_index"
    invalid = f"SELECT t.action_index, 'invalid_archive' {heads} WHERE c.{column} = {{height}}"
    yield Listing(("anchor_invalid",), ("action_index", "status"), (invalid,))
    if "index_map" in gates:
        yield _plain(("index_addresses_new",), "index_addresses", ("id", "address"), "t.block_index = {height}")
        yield _plain(("index_tickers_new",), "index_tickers", ("id", "tick"), "t.block_index = {height}")
    if "poll_finalize" in gates:
        keys = ("action_index", "poll_status", *POLL_OUTCOME)
        yield _plain(("poll_finalize",), "polls", keys, "t.resolved_block = {height}")
    if "token_supply" in gates:
        supplies = (
            f"SELECT STRAIGHT_JOIN k.tick, t.supply FROM actions a JOIN {table} l ON l.action_index = a.action_index "
            "JOIN tokens t ON t.tick_id = l.tick_id JOIN index_tickers k ON k.id = t.tick_id "
            "WHERE a.block_index = {height}"
            for table in changes.LEDGER
        )
        yield Listing(("token_supply",), ("tick", "supply"), tuple(supplies), distinct=True)
    if "bet_status" in gates:
        feed, bet = _STATUS("feed_status_id"), _STATUS("bet_status_id")
        keys = ("action_index", "feed_status", "closed_block", "terminal_block")
        where = f"(t.closed_block = {{height}} OR t.terminal_block = {{height}}) AND {feed} IS NOT NULL"
        yield _plain(("bet_feed_status",), "bet_feeds", keys, where, feed_status=feed)
        keys, where = (
            ("action_index", "bet_status", "settled_block"),
            f"t.settled_block = {{height}} AND {bet} IS NOT NULL",
        )
        yield _plain(("bet_status",), "bets", keys, where, bet_status=bet)


REFUND_COLUMNS = (
    "c.action_index, (SELECT d.address FROM index_addresses d WHERE d.id = c.address_id), "
    "(SELECT k.tick FROM index_tickers k WHERE k.id = c.tick_id), c.amount"
)


def of_lists(height: int, lists: Iterable[tuple[Listing, list[Row]]]) -> str:
    preimage: dict[str, Any] = {}
    for listing, rows in lists:
        holder = preimage.setdefault(listing.path[0], {}) if len(listing.path) > 1 else preimage
        holder[listing.path[-1]] = hashes.objects(listing.keys, rows)
    return hashes.digest(preimage | {"block_index": height, "state_hash_version": 1})


def compute(store: Store, height: int) -> str:
    wanted = listings(frozenset(gate for gate in GATES if height >= store.consensus.activation(gate)))
    queries = [query for listing in wanted for query in listing.queries]
    results = iter(store.run(queries, height=height, delay=store.consensus.delay))

    def rows_of(listing: Listing) -> list[Row]:
        rows = [row for _ in listing.queries for row in next(results)]
        return hashes.in_order(list(set(rows)) if listing.distinct else rows)

    return of_lists(height, [(listing, rows_of(listing)) for listing in wanted])
