"""Undoes the blocks from height {first} on, whose first action or transaction is {child}."""

from sync.mariadb import ledger, token_edits
from sync.mariadb.changes import COOLING, LEDGER, ROTATED, SLASH_LOGS, archive_heads, refunds, same_reward, status
from sync.mariadb.layouts import REWARD_IDENTITY
from sync.mariadb.state_hash import POLL_OUTCOME
from sync.mariadb.store import Store

_NONE = 2**64  # above every action


def _nulls(*columns: str) -> str:
    return ", ".join(f"t.{column} = NULL" for column in columns)


def _status(column: str, name: str) -> str:
    return f"t.{column} = COALESCE({status(name)}, t.{column})"


def _from_log(table: str, log: str, column: str, order: str) -> str:
    """Back to the value before the first of the lost changes."""
    named = f"l.block_index >= {{first}} AND l.target_table = '{table}'"
    return (
        f"UPDATE {table} t JOIN {log} f ON f.stake_action_index = t.action_index "
        f"SET t.{column} = (SELECT l.prev_{column} FROM {log} l WHERE "
        f"l.stake_action_index = t.action_index AND {named} "
        f"ORDER BY l.block_index, {order} LIMIT 1) WHERE {named.replace('l.', 'f.')}"
    )


def _reactivate(table: str, cause: str, *shared: str) -> str:
    same = " AND ".join(f"t.{column} <=> c.{column}" for column in shared)
    return (
        f"UPDATE {table} t JOIN {cause} c ON {same} AND t.deactivation_block = c.block_index + {{delay}} "
        "SET t.deactivation_block = NULL WHERE c.action_index >= {child} AND t.deactivation_block >= {first} + {delay}"
    )


_SLASH_ORDER = {
    "capability_slash_debits": "l.slash_action_index",
    "contract_slash_debits": "l.execution_index, l.slash_position",
}
_UNSTAKED = _reactivate("contract_stakes", "contract_unstakes", "signing_pubkey_id", "target_contract_index", "tick_id")
_DECIDED = "t.poll_status IN ('finalized', 'failed_quorum')"
_REWARD = ", ".join(REWARD_IDENTITY)
# They read rows that are deleted afterwards. Unlike xchain-sync's, they run even if no action is lost.
_RESTORES = [
    "UPDATE attests t SET t.request_status = 'pending', t.resolved_block = NULL "
    "WHERE t.version = 0 AND t.resolved_block >= {first} AND t.request_status IN ('fulfilled', 'errored', 'expired')",
    "UPDATE xcalls t SET t.request_status = 'pending', "
    f"{_nulls('resolved_block', 'result_status', 'result_payload', 'callback_action_index')} "
    "WHERE t.version = 0 AND t.resolved_block >= {first} AND t.request_status IN ('completed', 'expired')",
    f"UPDATE polls t SET t.callback_due_block = NULL WHERE {_DECIDED} AND t.resolved_block >= {{first}}",
    f"UPDATE polls t SET t.poll_status = 'open', {_nulls(*POLL_OUTCOME)} WHERE "
    f"{_DECIDED} AND t.resolved_block >= {{first}}",
    f"UPDATE polls t SET t.callback_execute_action_index = NULL WHERE {_DECIDED} AND t.callback_due_block >= {{first}}",
    f"UPDATE bet_feeds t SET t.terminal_block = NULL, {_status('feed_status_id', 'closed')} "
    "WHERE t.terminal_block >= {first} AND t.closed_block < {first}",
    f"UPDATE bet_feeds t SET t.terminal_block = NULL, {_status('feed_status_id', 'open')} "
    f"WHERE t.terminal_block >= {{first}}",
    "UPDATE bet_feeds t SET t.closed_block = NULL, "
    f"{_status('feed_status_id', 'open')} WHERE t.closed_block >= {{first}}",
    f"UPDATE bets t SET t.settled_block = NULL, {_status('bet_status_id', 'open')} WHERE t.settled_block >= {{first}}",
    _UNSTAKED,  # once before its key is rotated back, since the unstake may name the new one
    *(_from_log(table, log, "amount", _SLASH_ORDER[log]) for table, log in SLASH_LOGS.items()),
    *(
        _from_log(table, "contract_delegation_rotations", "signing_pubkey_id", "l.delegation_action_index")
        for table in ROTATED
    ),
    f"INSERT INTO validator_rewards ({_REWARD}, amount, block_index, derive_block_index) "
    f"SELECT DISTINCT {', '.join(f'l.{column}' for column in REWARD_IDENTITY)}, l.amount, l.reward_block_index, "
    "l.reward_derive_block_index FROM anchor_reward_reconcile_log l WHERE l.block_index >= {first} "
    "AND l.reward_block_index < {first} AND COALESCE(l.reward_derive_block_index, 0) < {first} "
    f"AND NOT EXISTS (SELECT v.derive_block_index FROM validator_rewards v WHERE {same_reward('l')})",
    _reactivate("stakes", "unstakes", "signing_pubkey_id"),
    _reactivate("delegations", "delegations", "source_id", "signing_pubkey_id"),
    _UNSTAKED,
    "UPDATE contract_delegations t SET t.deactivation_block = NULL WHERE t.deactivation_block >= {first} + {delay}",
    *(
        statement
        for table in COOLING
        for statement in (
            f"DELETE c {refunds(table)} WHERE u.cooldown_end_block >= {{first}} AND u.block_index < {{first}}",
            f"UPDATE {table} t SET {_status('status_id', 'valid')} WHERE t.status_id = {status('completed')} "
            "AND t.cooldown_end_block >= {first} AND t.block_index < {first}",
        )
    ),
    f"UPDATE{archive_heads().removeprefix('FROM')} SET {_status('status_id', 'unverified')} "
    "WHERE t.action_index < {child} AND c.action_index >= {child}",
]

_LOST_PAIRS = [
    f"SELECT DISTINCT t.give_tick_id, t.get_tick_id FROM {table} t WHERE t.action_index >= {{child}}"
    for table in ("orders", "order_matches")
]


def _with(table: str, column: str, parent: str, lost: str) -> str:
    return f"DELETE t FROM {parent} p JOIN {table} t ON t.{column} = p.id WHERE p.{lost}"


# They find their rows through parents that are deleted afterwards.
_SWEEPS = [
    _with("pubkeys", "address_id", "index_addresses", "block_index >= {first}"),
    _with("markets", "tick1_id", "index_tickers", "block_index >= {first}"),
    _with("markets", "tick2_id", "index_tickers", "block_index >= {first}"),
    _with("icons", "token_id", "tokens", "action_index >= {child}"),
    "DELETE t FROM price_snapshots t WHERE {ticker} = 'BTC' AND t.reference_chain = "
    "'BTC' AND t.reference_block >= {first}",
    "DELETE t FROM oracle_prices t WHERE t.source_chain = {ticker} AND t.action_index >= {child}",
    "DELETE t FROM cross_chain_calls t WHERE t.source_chain = {ticker} AND t.source_action_index >= {child}",
    "DELETE t FROM cross_chain_matches t WHERE t.a_chain = {ticker} AND t.a_action_index >= {child} "
    "OR t.b_chain = {ticker} AND t.b_action_index >= {child}",
]
_BY_HEIGHT = [
    ("validator_rewards", "derive_block_index"),
    ("state_tree_roots", "block_index"),
    ("sync_meta", "block_index"),
    ("merkle_epochs", "end_block"),
    ("attest_validator_stats", "last_updated_block"),
    ("index_addresses", "block_index"),
    ("index_tickers", "block_index"),
]


def roll_back(store: Store, first: int) -> None:
    child = _NONE if (lowest := store.first_child(first)) is None else lowest
    doomed = [(table, column, first if column == "block_index" else child) for table, column in store.scoped().items()]
    if store.layout.is_indexer:
        _roll_back_indexer(store, first, child, doomed + [(table, column, first) for table, column in _BY_HEIGHT])
        return
    # As the decoder itself does. xchain-sync leaves these wrong until it next replaces the table.
    store.run(
        ["UPDATE dispensers t SET t.expired_block_index = NULL WHERE t.expired_block_index >= {first}"], first=first
    )
    _delete(store, [*doomed, ("dispensers", "tx_index", child)])


def _roll_back_indexer(store: Store, first: int, child: int, doomed: list[tuple[str, str, int]]) -> None:
    ticker = store.session.text(store.consensus.ticker)
    values = {"first": first, "child": child, "delay": store.consensus.delay, "ticker": ticker}
    lost, offered = ledger.Lost(store), ledger.offered_ticks(store, child)
    for table in filter(store.catalog.has, LEDGER):
        for _, rows in store.session.stream(
            f"SELECT address_id, tick_id, amount FROM {table} WHERE action_index >= {child}"
        ):
            lost.add(table, rows)
    refunded = [
        f"SELECT c.address_id, c.tick_id, c.amount {refunds(table)} "
        "WHERE u.cooldown_end_block >= {first} AND u.block_index < {first}"
        for table in COOLING
    ]
    found = store.run([*refunded, *_LOST_PAIRS, *_RESTORES, *_SWEEPS], **values)
    lost.add("credits", found[0] + found[1])
    _delete(store, doomed)
    token_edits.restore(store, first)
    lost.settle()
    ledger.settle_ownership(store, offered)
    if store.catalog.has("markets"):
        for a, b in {pair for pair in found[2] + found[3] if None not in pair}:
            _drop_if_emptied(store, a, b)


def _delete(store: Store, doomed: list[tuple[str, str, int]]) -> None:
    store.session.rows(*(
        f"DELETE FROM {table} WHERE {column} >= {lowest:d}"
        for table, column, lowest in doomed
        if lowest != _NONE and store.catalog.has(table, column)
    ))  # fmt: skip


def _drop_if_emptied(store: Store, a: int, b: int) -> None:
    pair = "(t.{0} = {{a}} AND t.{1} = {{b}} OR t.{0} = {{b}} AND t.{1} = {{a}})".format
    left = [
        f"SELECT 1 FROM {table} t WHERE {pair('give_tick_id', 'get_tick_id')} LIMIT 1"
        for table in ("orders", "order_matches")
    ]
    if not any(store.run(left, a=a, b=b)):
        store.run([f"DELETE t FROM markets t WHERE {pair('tick1_id', 'tick2_id')}"], a=a, b=b)
