"""The rules by which a block changes or adds to the rows of older blocks, as SQL for blocks {first} to {last}."""

from sync.mariadb.consensus import GAS_TICK
from sync.mariadb.layouts import REWARD_IDENTITY

LEDGER = ("credits", "debits", "escrows")
DEACTIVATED = ("stakes", "delegations", "contract_stakes", "contract_delegations")
SLASH_LOGS = {
    "stakes": "capability_slash_debits",
    "unstakes": "capability_slash_debits",
    "contract_stakes": "contract_slash_debits",
    "contract_unstakes": "contract_slash_debits",
}
ROTATED = ("contract_stakes", "contract_unstakes")
REQUESTS = ("attests", "xcalls")
COOLING = ("unstakes", "contract_unstakes")
RANGE = "BETWEEN {first} AND {last}"


def status(name: str) -> str:
    return f"(SELECT s.id FROM index_statuses s WHERE s.status = '{name}' LIMIT 1)"


def refunds(table: str) -> str:
    """A FROM clause: the unstakes `u` that have matured, each with its refund credits `c`."""
    tick = (
        "u.tick_id"
        if table == "contract_unstakes"
        else f"(SELECT g.id FROM index_tickers g WHERE g.tick = '{GAS_TICK}' LIMIT 1)"
    )
    return (
        f"FROM {table} u JOIN credits c ON c.action_index = u.action_index AND c.address_id = u.source_id "
        f"AND c.tick_id = {tick} AND u.status_id = {status('completed')}"
    )


def archive_heads(versions: str = "1, 6") -> str:
    """A FROM clause: the invalidated heads `t`, once for each valid chunk `c`."""
    return (
        "FROM anchor_actions c JOIN anchor_actions t ON t.match_batch_seq = c.match_batch_seq "
        f"AND c.version = 2 AND c.status_id = {status('valid')} "
        f"AND t.version IN ({versions}) AND t.status_id = {status('invalid_archive')}"
    )


def same_reward(other: str) -> str:
    return " AND ".join(f"v.{column} <=> {other}.{column}" for column in REWARD_IDENTITY)


def _at(table: str, column: str, also: str = "TRUE") -> tuple[str, str]:
    return table, f"SELECT t.{column} AS height, t.action_index AS k FROM {table} t WHERE t.{column} {RANGE} AND {also}"


def _logged(table: str, log: str) -> tuple[str, str]:
    where = f"l.block_index {RANGE} AND l.target_table = '{table}'"
    return table, f"SELECT l.block_index AS height, l.stake_action_index AS k FROM {log} l WHERE {where}"


def _ticks(table: str) -> tuple[str, str]:
    return "tokens", (
        f"SELECT STRAIGHT_JOIN a.block_index AS height, t.tick_id AS k FROM actions a JOIN {table} t "
        f"ON t.action_index = a.action_index WHERE a.block_index {RANGE}"
    )


def key_of(table: str) -> str:
    return "tick_id" if table == "tokens" else "action_index"


# Each selects a block, and the `key_of` a row that it changed.
UPDATED = [
    *(
        (table, f"SELECT t.deactivation_block - {{delay}} AS height, t.action_index AS k FROM {table} t "
                "WHERE t.deactivation_block BETWEEN {first} + {delay} AND {last} + {delay}")
        for table in DEACTIVATED
    ),
    *(_logged(table, log) for table, log in SLASH_LOGS.items()),
    *(_logged(table, "contract_delegation_rotations") for table in ROTATED),
    *(_at(table, "resolved_block", "t.version = 0") for table in REQUESTS),
    _at("polls", "resolved_block"),
    _at("polls", "callback_due_block", "t.callback_execute_action_index IS NOT NULL"),
    *(_at(table, "cooldown_end_block") for table in COOLING),
    _at("bet_feeds", "closed_block"),
    _at("bet_feeds", "terminal_block"),
    _at("bets", "settled_block"),
    ("anchor_actions", f"SELECT c.block_index_doge AS height, t.action_index AS k {archive_heads()} "
                       f"WHERE c.block_index_doge {RANGE}"),
    *(_ticks(table) for table in LEDGER),
]  # fmt: skip
# What xchain-sync's rules miss: a later ISSUE edits its token, and a refund moves its supply.
EDITED = [
    _ticks("issues"),
    *(
        ("tokens", f"SELECT u.cooldown_end_block AS height, c.tick_id AS k {refunds(table)} "
                   f"WHERE u.cooldown_end_block {RANGE}")
        for table in COOLING
    ),
]  # fmt: skip

# Each selects a block, and a whole row that it added under an older action or block.
BACKDATED = [
    *(
        ("credits", f"SELECT u.cooldown_end_block, c.* {refunds(table)} "
                    f"WHERE u.cooldown_end_block {RANGE} AND u.cooldown_end_block > u.block_index")
        for table in COOLING
    ),
    ("validator_rewards", "SELECT v.derive_block_index, v.* FROM validator_rewards v "
                          f"WHERE v.derive_block_index {RANGE} AND v.derive_block_index > v.block_index"),
    ("validator_rewards", "SELECT r.applied_block, v.* FROM recovery_pending_rewards r "
                          "JOIN validator_rewards v ON v.source_id = r.source_id AND v.reward_type = r.reward_type "
                          "AND v.round_reference <=> r.round_reference AND v.amount = r.amount "
                          "AND v.block_index = r.block_index "
                          "JOIN index_pubkeys p ON p.id = v.signing_pubkey_id AND p.pubkey = r.validator_pubkey "
                          f"WHERE r.applied = 1 AND r.applied_block {RANGE} AND r.applied_block > v.block_index"),
]  # fmt: skip
IDENTITIES = {"credits": ("action_index", "address_id", "tick_id"), "validator_rewards": REWARD_IDENTITY}
