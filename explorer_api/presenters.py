"""Rows as JSON. Amounts are decimal strings, since JSON's numbers lose digits; bytes are lower-case hex."""

import json
from typing import Any

import msgspec

from indexer import models
from indexer.abi.types import Fragment
from indexer.evm import rlp, traces
from indexer.evm.records import Check
from indexer.models import Block, Log, TokenTransfer, Transaction, Withdrawal
from xchain.core import keys

Json = dict[str, Any]


def encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError:  # half of a surrogate pair, in JSON from a node or in an ABI
        return json.dumps(body).encode()


def hexed(value: bytes | None) -> str | None:
    return None if value is None else "0x" + value.hex()


def decimal(value: int | None) -> str | None:
    return None if value is None else str(value)


def _word(value: bytes | None) -> str | None:
    return None if value is None else hexed(value.rjust(32, b"\0"))


def _hashes(joined: bytes | None) -> list[str | None] | None:
    return None if joined is None else [hexed(joined[at : at + 32]) for at in range(0, len(joined), 32)]


def block(row: Block) -> Json:
    return {
        "number": row.number,
        "hash": hexed(row.hash),
        "parent_hash": hexed(row.parent_hash),
        "timestamp": row.timestamp,
        "miner": hexed(row.miner),
        "transaction_count": row.transaction_count,
        "gas_used": decimal(row.gas_used),
        "gas_limit": decimal(row.gas_limit),
        "base_fee_per_gas": decimal(row.base_fee_per_gas),
        "blob_gas_used": decimal(row.blob_gas_used),
        "excess_blob_gas": decimal(row.excess_blob_gas),
        "difficulty": decimal(row.difficulty),
        "total_difficulty": decimal(row.total_difficulty),
        "size": row.size,
        "extra_data": hexed(row.extra_data),
        "mix_hash": hexed(row.mix_hash),
        "nonce": hexed(row.nonce),
        "state_root": hexed(row.state_root),
        "transactions_root": hexed(row.transactions_root),
        "receipts_root": hexed(row.receipts_root),
        "withdrawals_root": hexed(row.withdrawals_root),
        "parent_beacon_block_root": hexed(row.parent_beacon_block_root),
        "requests_hash": hexed(row.requests_hash),
        "uncles_hash": hexed(row.uncles_hash),
        "uncles": _hashes(row.uncles),
        "logs_bloom": hexed(row.logs_bloom),
        "extra": row.extra,
        "unchecked": Check(row.unchecked).names,
    }


def transaction(row: Transaction) -> Json:
    return {
        "hash": hexed(row.hash),
        **_place(row),
        "type": row.type,
        "from": hexed(row.sender),
        "to": hexed(row.recipient),
        "value": decimal(row.value),
        "success": row.success,
        "contract_address": hexed(row.contract_address),
        "nonce": decimal(row.nonce),
        "gas": decimal(row.gas),
        "gas_used": decimal(row.gas_used),
        "cumulative_gas_used": decimal(row.cumulative_gas_used),
        "gas_price": decimal(row.gas_price),
        "effective_gas_price": decimal(row.effective_gas_price),
        "max_fee_per_gas": decimal(row.max_fee_per_gas),
        "max_priority_fee_per_gas": decimal(row.max_priority_fee_per_gas),
        "max_fee_per_blob_gas": decimal(row.max_fee_per_blob_gas),
        "blob_gas_used": decimal(row.blob_gas_used),
        "blob_gas_price": decimal(row.blob_gas_price),
        "blob_versioned_hashes": _hashes(row.blob_hashes),
        "access_list": row.access_list and [_access(entry) for entry in rlp.items(row.access_list)],
        "authorization_list": row.authorization_list and [_authorization(a) for a in rlp.items(row.authorization_list)],
        "chain_id": decimal(row.chain_id),
        "input": hexed(row.input),
        "v": decimal(row.v),
        "r": _word(row.r),
        "s": _word(row.s),
        "state_root": hexed(row.state_root),
        "extra": row.extra,
    }


def _place(row: Transaction) -> Json:
    return {
        "block_number": keys.block_of(row.id),
        "block_hash": hexed(row.block.hash),
        "timestamp": row.block.timestamp,
        "transaction_index": keys.position_of(row.id),
    }


def _within(transaction: Transaction) -> Json:
    return _place(transaction) | {"transaction_hash": hexed(transaction.hash)}


def _access(entry: bytes) -> Json:
    address, slots = rlp.items(entry)
    return {"address": hexed(rlp.payload(address)), "storage_keys": [hexed(rlp.payload(s)) for s in rlp.items(slots)]}


def _authorization(entry: bytes) -> Json:
    chain_id, address, nonce, y_parity, r, s = map(rlp.payload, rlp.items(entry))
    return {
        "chain_id": decimal(int.from_bytes(chain_id)),
        "address": hexed(address),
        "nonce": decimal(int.from_bytes(nonce)),
        "y_parity": decimal(int.from_bytes(y_parity)),
        "r": _word(r),
        "s": _word(s),
    }


def log(row: Log) -> Json:
    return {
        **_within(row.transaction),
        "log_index": row.log_index,
        "address": hexed(row.address),
        "topics": [hexed(topic) for topic in row.topics],
        "data": hexed(row.data),
    }


def transfer(row: TokenTransfer) -> Json:
    return {
        **_within(row.transaction),
        "log_index": row.log_index,
        "batch_index": row.batch_index,
        "standard": TokenTransfer.STANDARDS[row.standard],
        "token": hexed(row.token),
        "from": hexed(row.sender),
        "to": hexed(row.recipient),
        "value": decimal(row.value),
        "token_id": decimal(row.token_id),
        "operator": hexed(row.operator),
    }


def withdrawal(row: Withdrawal) -> Json:
    return {
        "block_number": row.block_number,
        "index": decimal(row.index),
        "validator_index": decimal(row.validator_index),
        "address": hexed(row.address),
        "amount": decimal(row.amount),
    }


def frame(frame: traces.Frame, trace_address: list[int]) -> Json:
    return {
        "trace_address": trace_address,
        "kind": traces.KINDS[frame.kind],
        "from": hexed(frame.sender),
        "to": hexed(frame.recipient),
        "value": decimal(frame.amount),
        "gas": decimal(frame.gas),
        "gas_used": decimal(frame.gas_used),
        "success": frame.success,
        "error": frame.error,
        "input": hexed(frame.input),
        "output": hexed(frame.output),
    }


def _frame_place(row: models.InternalTransaction | models.CreatedContract) -> Json:
    trace_address = [int(position) for position in row.trace_address.split(",")]
    return _within(row.transaction) | {"trace_address": trace_address, "kind": traces.KINDS[row.kind]}


def internal_transaction(row: models.InternalTransaction) -> Json:
    return {
        **_frame_place(row),
        "from": hexed(row.sender),
        "to": hexed(row.recipient),
        "value": decimal(row.value),
        "gas": decimal(row.gas),
        "gas_used": decimal(row.gas_used),
        "success": row.success,
        "error": row.error or None,
    }


def created_contract(row: models.CreatedContract) -> Json:
    return _frame_place(row) | {"address": hexed(row.address), "creator": hexed(row.creator)}


def token(row: models.Token) -> Json:
    return {
        "address": hexed(row.address),
        "standard": TokenTransfer.STANDARDS.get(row.standard or 0),
        "name": row.name,
        "symbol": row.symbol,
        "decimals": row.decimals,
        "total_supply": decimal(row.total_supply),
        "read_at_block": row.read_at,
        "first_block": row.first_block,
    }


def balance(token: bytes, holder: bytes, token_id: int | None, amount: int | None) -> Json:
    return {"token": hexed(token), "token_id": decimal(token_id), "address": hexed(holder), "balance": decimal(amount)}


def holding(row: models.Holding) -> Json:
    return balance(row.token, row.holder, row.token_id, row.balance) | {
        "standard": TokenTransfer.STANDARDS[row.standard]
    }


def ownership(token: bytes, token_id: int, change: models.BalanceChange | None) -> Json:
    owner = change.owner if change and change.balance else None
    return {"token": hexed(token), "token_id": str(token_id), "owner": hexed(owner)}


def correction(row: models.BalanceCorrection) -> Json:
    corrected = balance(row.token, row.holder, row.token_id, row.actual)
    return {"block_number": row.block_number, **corrected, "summed": decimal(row.summed)}


def abi_version(row: models.ContractAbi) -> Json:
    return {
        "address": hexed(row.address),
        "version": row.version,
        "name": row.name,
        "source": row.source,
        "verified": row.verified,
        "added_at": row.added_at.isoformat(timespec="seconds"),
    }


def proxy_link(row: models.ProxyLink) -> Json:
    return {"from": hexed(row.proxy), "to": hexed(row.target), "kind": row.kind, "block_number": row.block}


def signature(fragment: Fragment) -> Json:
    return {"selector": hexed(fragment.selector), "signature": fragment.declaration}


def reorg(row: models.Reorg) -> Json:
    return {
        "first_block": row.first,
        "depth": row.depth,
        "old_hash": hexed(row.old_hash),
        "new_hash": hexed(row.new_hash),
        "seen_at": row.seen_at.isoformat(timespec="seconds"),
    }


def creation(row: Transaction | models.CreatedContract) -> Json:
    """`creator` sent the transaction; `factory` is the contract that did the creating, if one did."""
    sent, factory = (row, None) if isinstance(row, Transaction) else (row.transaction, row.creator)
    return _within(sent) | {"creator": hexed(sent.sender), "factory": hexed(factory)}


def nft(row: models.Holding) -> Json:
    return {"token_id": decimal(row.token_id), "owner": hexed(row.holder), "balance": decimal(row.balance)}
