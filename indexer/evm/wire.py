"""The JSON that nodes send, as far as it is read. Lengths are checked while parsing."""

from typing import Annotated

from msgspec import Meta, Struct, field

Quantity = str
Data = str
Address = Annotated[str, Meta(min_length=42, max_length=42)]
Hash = Annotated[str, Meta(min_length=66, max_length=66)]


class _Wire(Struct, rename="camel", gc=False):
    pass


class Access(_Wire):
    address: Address
    storage_keys: list[Hash] | None = None


class Authorization(_Wire):
    chain_id: Quantity
    address: Address
    nonce: Quantity
    r: Quantity
    s: Quantity
    y_parity: Quantity | None = None
    v: Quantity | None = None


class Transaction(_Wire):
    hash: Hash
    sender: Address = field(name="from")
    to: Address | None = None
    type: Quantity | None = None
    nonce: Quantity | None = None
    value: Quantity | None = None
    gas: Quantity | None = None
    gas_price: Quantity | None = None
    input: Data | None = None
    v: Quantity | None = None
    y_parity: Quantity | None = None
    r: Quantity | None = None
    s: Quantity | None = None
    chain_id: Quantity | None = None
    access_list: list[Access] | None = None
    max_fee_per_gas: Quantity | None = None
    max_priority_fee_per_gas: Quantity | None = None
    max_fee_per_blob_gas: Quantity | None = None
    blob_versioned_hashes: list[Hash] | None = None
    authorization_list: list[Authorization] | None = None


class Log(_Wire):
    address: Address
    topics: Annotated[list[Hash], Meta(max_length=4)]
    data: Data
    log_index: Quantity | None = None


class Receipt(_Wire):
    transaction_hash: Hash
    block_hash: Hash
    cumulative_gas_used: Quantity
    gas_used: Quantity
    logs: list[Log]
    sender: Address | None = field(name="from", default=None)
    to: Address | None = None
    logs_bloom: Data | None = None
    status: Quantity | None = None
    root: Data | None = None
    contract_address: Address | None = None
    effective_gas_price: Quantity | None = None
    blob_gas_used: Quantity | None = None
    blob_gas_price: Quantity | None = None
    l1_fee: Quantity | None = None


class Withdrawal(_Wire):
    index: Quantity
    validator_index: Quantity
    address: Address
    amount: Quantity


class Header(_Wire):
    number: Quantity
    hash: Hash
    parent_hash: Hash
    timestamp: Quantity
    sha3_uncles: Data | None = None
    miner: Address | None = None
    state_root: Data | None = None
    transactions_root: Data | None = None
    receipts_root: Data | None = None
    logs_bloom: Data | None = None
    difficulty: Quantity | None = None
    gas_limit: Quantity | None = None
    gas_used: Quantity | None = None
    extra_data: Data | None = None
    mix_hash: Data | None = None
    nonce: Data | None = None
    base_fee_per_gas: Quantity | None = None
    withdrawals_root: Data | None = None
    blob_gas_used: Quantity | None = None
    excess_blob_gas: Quantity | None = None
    parent_beacon_block_root: Data | None = None
    requests_hash: Data | None = None
    size: Quantity | None = None
    total_difficulty: Quantity | None = None
    uncles: list[Hash] | None = None


class Block(Header, kw_only=True):
    transactions: list[Transaction]
    withdrawals: list[Withdrawal] | None = None
