"""The tables of the made-up XChain indexer."""

from typing import NamedTuple

from tests.support.mariadb import recorded

DELAY, COOLDOWN = 6, 3
BURN = "mvs8WdppEhzQLxfcYwrr1eoKA2nUFi55ff"

TEXT = {
    "index_actions": "action",
    "index_addresses": "address",
    "index_memos": "memo",
    "index_pubkeys": "pubkey",
    "index_statuses": "status",
    "index_tickers": "tick",
    "index_transactions": "hash",
}
BORN = ("index_addresses", "index_tickers")
STATUSES = ("valid", "open", "closed", "completed", "cancelled", "resolved", "won", "unverified", "invalid_archive")
OUTCOME = (
    "winning_option",
    "total_weight",
    "total_voters",
    "quorum_met",
    "min_voters_met",
    "fail_reason",
    "decided_early",
    "effective_close_block",
    "finalized_action_index",
    "resolved_block",
    "deposit_resolved",
    "callback_execute_action_index",
)
_STAKE = "action_index source_id signing_pubkey_id status_id block_index deactivation_block"
_VICTIM = "block_index 'target_table stake_action_index"
_SLASH = f"{_VICTIM} 'prev_amount"
_REWARD = "source_id signing_pubkey_id 'reward_type round_reference 'amount"
# Tables that the recorded schema lacks. A quote marks text, and the first column is unique where it ends in "!".
_MORE = {
    "attests": "action_index! version 'request_status resolved_block",
    "xcalls": "action_index! version 'request_status resolved_block 'result_status 'result_payload "
    "callback_action_index",
    "polls": f"action_index! 'poll_status callback_due_block {' '.join(OUTCOME)}",
    "bet_feeds": "action_index! feed_status_id closed_block terminal_block",
    "bets": "action_index! bet_status_id settled_block",
    "anchor_actions": "action_index! version status_id match_batch_seq block_index block_index_doge",
    "contract_stakes": f"{_STAKE.replace(' ', '! ', 1)} target_contract_index tick_id 'amount",
    "contract_delegations": _STAKE.replace(" ", "! ", 1),
    "capability_slash_debits": f"{_SLASH} slash_action_index",
    "contract_slash_debits": f"{_SLASH} execution_index slash_position",
    "contract_delegation_rotations": f"{_VICTIM} prev_signing_pubkey_id delegation_action_index",
    "validator_rewards": f"{_REWARD} block_index derive_block_index",
    "anchor_reward_reconcile_log": f"block_index {_REWARD} reward_block_index reward_derive_block_index",
    "markets": "id! tick1_id tick2_id",
}


def definitions():
    def column(word):
        return (
            f"`{word.strip(chr(39) + '!')}` "
            f"{'varchar(250)' if word[0] == chr(39) else 'bigint'}{' NOT NULL UNIQUE' * (word[-1] == '!')}"
        )

    more = [f"CREATE TABLE `{name}` ({', '.join(map(column, words.split()))})" for name, words in _MORE.items()]
    return [*recorded("indexer", "1-height-12/schema")["tables"].values(), *more]


class Ref(NamedTuple):
    table: str
    text: str


def status(name):
    return Ref("index_statuses", name)


GAS = Ref("index_tickers", "XCHAIN")
