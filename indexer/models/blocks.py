"""The core index. Rows are loaded as tuples, so the order of fields must match `indexer.rows`."""

from typing import Any

from django.db import models

from indexer.evm import transfers
from xchain.core import keys
from xchain.core.fields import BytesField, JsonTextField, KeyedIndex, KeyField, Uint256Field

# For joins alone. A block's rows are written and removed together, and found by key range.
LINK: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False, "db_index": False, "related_name": "+"}


class BlockRow(models.Model):
    """A row that belongs to one block, and goes when that block does."""

    id = KeyField(primary_key=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self._meta.verbose_name} {self.position} of block {self.block_number}"

    @property
    def block_number(self) -> int:
        return keys.block_of(self.id)

    @property
    def position(self) -> int:
        return keys.position_of(self.id)


class Block(BlockRow):
    transaction_count = models.IntegerField()
    unchecked = models.SmallIntegerField(help_text="The checks that it failed and that were waived.")
    number = models.BigIntegerField()
    hash = BytesField()
    parent_hash = BytesField()
    uncles_hash = BytesField(null=True)
    miner = BytesField(null=True)
    state_root = BytesField(null=True)
    transactions_root = BytesField(null=True)
    receipts_root = BytesField(null=True)
    logs_bloom = BytesField(null=True)
    difficulty = Uint256Field(null=True)
    gas_limit = Uint256Field(null=True)
    gas_used = Uint256Field(null=True)
    timestamp = Uint256Field()
    extra_data = BytesField(null=True)
    mix_hash = BytesField(null=True)
    nonce = BytesField(null=True)
    base_fee_per_gas = Uint256Field(null=True)
    withdrawals_root = BytesField(null=True)
    blob_gas_used = Uint256Field(null=True)
    excess_blob_gas = Uint256Field(null=True)
    parent_beacon_block_root = BytesField(null=True)
    requests_hash = BytesField(null=True)
    size = Uint256Field(null=True)
    total_difficulty = Uint256Field(null=True)
    uncles = BytesField()
    extra = JsonTextField(null=True)

    class Meta:
        indexes = [models.Index(fields=["hash"], name="block_hash"), KeyedIndex(fields=["miner"], name="block_miner")]

    def __str__(self) -> str:
        return f"block {self.number}"


class Transaction(BlockRow):
    """A transaction with its receipt. One that created a contract has `contract_address` and `success`."""

    block = models.ForeignKey(Block, **LINK)
    hash = BytesField()
    type = models.SmallIntegerField()
    sender = BytesField()
    recipient = BytesField(null=True)
    nonce = Uint256Field(null=True)
    value = Uint256Field(null=True)
    gas = Uint256Field(null=True)
    gas_price = Uint256Field(null=True)
    input = BytesField(null=True)
    v = Uint256Field(null=True)
    r = BytesField(null=True)
    s = BytesField(null=True)
    success = models.BooleanField(null=True)
    gas_used = Uint256Field()
    cumulative_gas_used = Uint256Field()
    effective_gas_price = Uint256Field(null=True)
    contract_address = BytesField(null=True)
    state_root = BytesField(null=True)
    chain_id = Uint256Field(null=True)
    access_list = BytesField(null=True)
    max_fee_per_gas = Uint256Field(null=True)
    max_priority_fee_per_gas = Uint256Field(null=True)
    max_fee_per_blob_gas = Uint256Field(null=True)
    blob_hashes = BytesField(null=True)
    blob_gas_used = Uint256Field(null=True)
    blob_gas_price = Uint256Field(null=True)
    authorization_list = BytesField(null=True)
    extra = JsonTextField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["hash"], name="transaction_hash"),
            KeyedIndex(fields=["sender"], name="transaction_sender"),
            KeyedIndex(fields=["recipient"], name="transaction_recipient"),
            KeyedIndex(
                fields=["contract_address"],
                name="transaction_contract",
                condition=models.Q(contract_address__isnull=False),
            ),
        ]


class Log(BlockRow):
    transaction = models.ForeignKey(Transaction, **LINK)
    log_index = models.IntegerField()
    address = BytesField()
    data = BytesField()
    topic0 = BytesField(null=True)
    topic1 = BytesField(null=True)
    topic2 = BytesField(null=True)
    topic3 = BytesField(null=True)

    class Meta:
        indexes = [KeyedIndex(fields=["address"], name="log_address")]

    @property
    def topics(self) -> list[bytes]:
        return [topic for topic in (self.topic0, self.topic1, self.topic2, self.topic3) if topic is not None]


class LogTopics(BlockRow):
    """The ends of the topics of the log that has the same key. Indexes on the logs would slow the core write."""

    TAIL = 8  # bytes. Addresses and numbers differ there

    topic0 = BytesField()
    topic1 = BytesField(null=True)
    topic2 = BytesField(null=True)
    topic3 = BytesField(null=True)

    class Meta:
        indexes = [
            KeyedIndex(fields=["topic0"], name="topics_0"),
            KeyedIndex(fields=["topic1"], name="topics_1", condition=models.Q(topic1__isnull=False)),
            KeyedIndex(fields=["topic2"], name="topics_2", condition=models.Q(topic2__isnull=False)),
            KeyedIndex(fields=["topic3"], name="topics_3", condition=models.Q(topic3__isnull=False)),
        ]


class TokenTransfer(BlockRow):
    STANDARDS = {transfers.ERC20: "erc20", transfers.ERC721: "erc721", transfers.ERC1155: "erc1155"}

    transaction = models.ForeignKey(Transaction, **LINK)
    log_index = models.IntegerField()
    batch_index = models.IntegerField()
    standard = models.SmallIntegerField(choices=STANDARDS)
    token = BytesField()
    sender = BytesField()
    recipient = BytesField()
    value = Uint256Field()
    token_id = Uint256Field(null=True)
    operator = BytesField(null=True)

    class Meta:
        indexes = [
            KeyedIndex(fields=["token"], name="transfer_token"),
            KeyedIndex(fields=["sender"], name="transfer_sender"),
            KeyedIndex(fields=["recipient"], name="transfer_recipient"),
            # An address's few NFTs, without a walk over all its ERC-20 transfers.
            KeyedIndex(fields=["sender"], name="nft_sender", condition=models.Q(token_id__isnull=False)),
            KeyedIndex(fields=["recipient"], name="nft_recipient", condition=models.Q(token_id__isnull=False)),
            KeyedIndex(fields=["token", "token_id"], name="nft_id", condition=models.Q(token_id__isnull=False)),
        ]


class Withdrawal(BlockRow):
    index = Uint256Field()
    validator_index = Uint256Field()
    address = BytesField()
    amount = Uint256Field(help_text="In gwei.")

    class Meta:
        indexes = [KeyedIndex(fields=["address"], name="withdrawal_address")]


# Blocks come first: two writers of one range then meet on the first row, and cannot deadlock further on.
CORE_TABLES: tuple[type[BlockRow], ...] = (Block, Transaction, Log, TokenTransfer, Withdrawal)
