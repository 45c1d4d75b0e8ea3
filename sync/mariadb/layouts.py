"""How each table of XChain's two databases is tied to blocks. Columns come from introspection."""

import re
from dataclasses import dataclass, field
from functools import cached_property


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


@dataclass(frozen=True)
class Layout:
    schema_version: int
    hashes: dict[str, str]  # field on the wire: the column of `blocks` that points to it
    scoped: dict[str, str]  # table: the column that ties a row to its block. Sent in events, in this order
    lookups: dict[str, str]  # table: its text column
    whole: tuple[str, ...]  # sent whole in every incremental snapshot
    full_only: tuple[str, ...]  # sent in full snapshots alone
    local: tuple[str, ...]  # never sent
    also_pageable: tuple[str, ...] = ()
    also_counted: tuple[str, ...] = ()
    changing: frozenset[str] = frozenset()  # scoped, but later blocks change or add to old rows
    born: tuple[str, ...] = ()  # lookups that belong to a block, and whose ids are used again after a reorg
    infra: frozenset[str] = field(default_factory=frozenset)

    @property
    def is_indexer(self) -> bool:
        return "actions" in self.scoped

    @property
    def parent(self) -> tuple[str, str]:
        """The table, and its key, through which rows without a height belong to a block."""
        return ("actions", "action_index") if self.is_indexer else ("transactions", "tx_index")

    @cached_property
    def pageable(self) -> tuple[str, ...]:
        return (*self.lookups, *self.also_pageable)

    @cached_property
    def counted(self) -> tuple[str, ...]:
        return (*self.scoped, *self.pageable, *self.also_counted)

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset((*self.counted, *self.whole, *self.full_only, *self.local))

    def position(self, table: str) -> tuple[int, str]:
        """In a snapshot."""
        order = ("", "blocks", "transactions", "actions", "*", "balances", "sync_meta", "pubkeys")
        return order.index("" if table in self.lookups else table if table in order else "*"), table


_BY_BLOCK = _names("""
    blocks anchor_reward_reconcile_log capability_slash_debits capability_slash_events contract_delegation_rotations
    contract_slash_debits contract_state escrow_leaf_journal slash_events validator_rewards transactions
""")
_BY_ACTION = _names("""
    actions
    credits debits escrows fees
    issues tokens mints destroys sends airdrops dividends sweeps callbacks sleeps token_controllers
    addresses address_controllers batches broadcasts messages links files gated_files mappings_actions mappings_files
    lists list_edits list_items list_items_invalid
    orders order_cancels order_edits order_expires order_matches order_statuses
    swaps swap_cancels swap_edits swap_expires swap_matches swap_statuses
    dispensers dispenses dispenser_cancels dispenser_closes dispenser_edits dispenser_expires dispenser_statuses
    coinpays coinpay_expires coinpay_obligations coinpay_statuses
    bets bet_cancels bet_feeds bet_feed_statuses bet_resolves bet_statuses
    polls poll_results votes vote_delegations
    stakes unstakes delegations stake_key_revocations reward_claims full_node_verifications prices
    attests anchor_actions
    contracts deploy_chunks contract_executions contract_permissions deposits withdrawals
    contract_stakes contract_unstakes contract_delegations
    xcalls cross_chain_call_callbacks cross_chain_call_executions cross_chain_settlements
""")

INDEXER = Layout(
    schema_version=7,
    hashes={name: f"{name}_id" for name in ("ledger_hash", "actions_hash", "contract_hash")},
    scoped=dict.fromkeys(_BY_BLOCK, "block_index")
    | dict.fromkeys(_BY_ACTION, "action_index")
    | {"contract_emissions": "execution_index"},
    lookups={
        "index_actions": "action",
        "index_addresses": "address",
        "index_coins": "coin",
        "index_fiats": "code",
        "index_memos": "memo",
        "index_mime_types": "type",
        "index_pubkeys": "pubkey",
        "index_statuses": "status",
        "index_tickers": "tick",
        "index_transactions": "hash",
    },
    whole=_names("attest_validator_stats events markets merkle_epochs pubkeys"),
    full_only=_names("balances push_generations state_tree_nodes"),
    local=_names("""
        icons pending_hub_pushes recovery_pending_rewards cross_chain_call_rejections
        anchor_reward_attestations capability_snapshots cross_chain_calls cross_chain_matches oracle_prices
        price_snapshots state_checkpoints state_tree_roots merkle_reorgs sync_halt sync_state
    """),
    also_counted=("sync_meta",),
    changing=frozenset(
        _names("""
            anchor_actions attests bet_feeds bets contract_delegations contract_stakes contract_unstakes credits
            delegations polls stakes tokens unstakes validator_rewards xcalls
        """)
    ),
    born=("index_addresses", "index_tickers"),
    infra=frozenset(
        _names("""
            delegations prices reward_claims stakes validator_rewards
            index_actions index_addresses index_fiats index_pubkeys index_statuses
        """)
    ),
)
DECODER = Layout(
    schema_version=3,
    hashes={"block_hash": "block_hash_id"},
    scoped={"blocks": "block_index", "transactions": "block_index", "transaction_outputs": "tx_index"},
    lookups={"index_addresses": "address", "index_transactions": "hash"},
    whole=("events", "pubkeys"),
    full_only=("dispensers",),
    local=("mempool_transactions", "sync_halt", "sync_state"),
    also_pageable=("events", "pubkeys"),
    also_counted=("dispensers",),
)
LAYOUTS = {"indexer": INDEXER, "decoder": DECODER}

# Columns that a replica fills by itself, and that so differ from its source's.
OWN_COLUMNS = {
    "balances": {"id"},
    "blocks": {"id"},
    "contract_emissions": {"id"},
    "sync_meta": {"id", "logged_at"},
    "validator_rewards": {"id"},
}
REWARD_IDENTITY = ("source_id", "signing_pubkey_id", "reward_type", "round_reference")

# XChain declares no foreign keys, so what an id points to is told by its name.
_REFERENCES = {
    "index_transactions": r"(tx|ledger|actions|contract|block|previous_block)_hash_id",
    "index_tickers": r"(\w+_)?tick\d?_id",
    "index_statuses": r"(\w+_)?status_id",
    "index_pubkeys": r"(\w+_)?pubkey_id",
    "index_coins": r"(\w+_)?coin_id",
    "index_fiats": r"(\w+_)?fiat_id",
    "index_memos": "memo_id",
    "index_actions": "action_id",
    "index_addresses": r"((\w+_)?(address|source|destination)|owner|caller|submitter|transfer|transfer_supply)_id",
}
MAPPED = {1: "index_tickers", 2: "index_addresses"}  # what `mappings_actions.id` points to, by `type_id`
# Honest sources differ in these: the state hash covers local ids, and prices follow the markets.
UNSHARED = {"blocks": {"state_hash_id"}, "tokens": {"coin_price", "coin_floor"}}


def lookup_of(column: str) -> str | None:
    return next((table for table, pattern in _REFERENCES.items() if re.fullmatch(pattern, column)), None)
