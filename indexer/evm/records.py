"""A block as typed records. The fields of each are its table's columns, in order."""

import enum
from typing import Any

from msgspec import Struct

Extra = dict[str, Any]  # fields that Ethereum lacks, as the node sent them

LAST_ETHEREUM_TYPE = 4
OP_DEPOSIT = 0x7E


class Check(enum.IntFlag):
    """The checks that not every chain can pass."""

    HEADER = 1
    TRANSACTIONS = 2
    RECEIPTS = 4
    WITHDRAWALS = 8
    BLOOM = 16

    @property
    def names(self) -> list[str]:
        return [str(check.name).lower() for check in self]


NO_CHECKS = Check(0)


class Header(Struct, gc=False):
    number: int
    hash: bytes
    parent_hash: bytes
    uncles_hash: bytes | None
    miner: bytes | None
    state_root: bytes | None
    transactions_root: bytes | None
    receipts_root: bytes | None
    logs_bloom: bytes | None
    difficulty: int | None
    gas_limit: int | None
    gas_used: int | None
    timestamp: int
    extra_data: bytes | None
    mix_hash: bytes | None
    nonce: bytes | None
    base_fee_per_gas: int | None = None
    withdrawals_root: bytes | None = None
    blob_gas_used: int | None = None
    excess_blob_gas: int | None = None
    parent_beacon_block_root: bytes | None = None
    requests_hash: bytes | None = None
    size: int | None = None
    total_difficulty: int | None = None
    uncles: bytes = b""  # their hashes, joined
    extra: Extra | None = None


class Transaction(Struct, gc=False):
    """A transaction with its receipt."""

    hash: bytes
    type: int
    sender: bytes
    recipient: bytes | None
    nonce: int | None
    value: int | None
    gas: int | None
    gas_price: int | None
    input: bytes | None
    v: int | None = None
    r: bytes | None = None  # big-endian, without leading zeros
    s: bytes | None = None
    success: bool | None = None  # unknown before Byzantium
    gas_used: int = 0
    cumulative_gas_used: int = 0
    effective_gas_price: int | None = None
    contract_address: bytes | None = None
    state_root: bytes | None = None
    chain_id: int | None = None
    access_list: bytes | None = None  # RLP
    max_fee_per_gas: int | None = None
    max_priority_fee_per_gas: int | None = None
    max_fee_per_blob_gas: int | None = None
    blob_hashes: bytes | None = None  # joined
    blob_gas_used: int | None = None
    blob_gas_price: int | None = None
    authorization_list: bytes | None = None  # RLP
    extra: Extra | None = None


class Log(Struct, gc=False):
    log_index: int
    address: bytes
    data: bytes
    topics: list[bytes]


class Withdrawal(Struct, gc=False):
    index: int
    validator_index: int
    address: bytes
    amount: int  # in gwei


class Block(Struct, gc=False):
    header: Header
    transactions: list[Transaction]
    logs: list[list[Log]]  # of each transaction
    blooms: list[bytes | None]  # of each receipt, where the source sent one
    withdrawals: list[Withdrawal]
    unchecked: Check = NO_CHECKS  # checks that it failed, and that the operator waived
