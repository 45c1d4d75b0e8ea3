"""Rows as JSON. Amounts are decimal strings, since JSON's numbers lose digits; bytes are lower-case hex."""

from typing import Any

from indexer import models
from indexer.abi.types import Fragment
from indexer.evm import rlp, traces
from indexer.evm.records import Check
from indexer.models import Block, Log, TokenTransfer, Transaction, Withdrawal
from xchain.core import keys

Json = dict[str, Any]


def _hex(value: bytes | None) -> str | None:
    return None if value is None else "0x" + value.hex()


def _decimal(value: int | None) -> str | None:
    return None if value is None else str(value)


def _word(value: bytes | None) -> str | None:
    return None if value is None else _hex(value.rjust(32, b"\0"))


def _hashes(joined: bytes | None) -> list[str | None] | None:
    return None if joined is None else [_hex(joined[at : at + 32]) for at in range(0, len(joined), 32)]


def block(row: Block) -> Json:
    return {
        "number": row.number,
        "hash": _hex(row.hash),
        "parent_hash": _hex(row.parent_hash),
        "timestamp": row.timestamp,
        "miner": _hex(row.miner),
        "transaction_count": row.transaction_count,
        "gas_used": _decimal(row.gas_used),
        "gas_limit": _decimal(row.gas_limit),
        "base_fee_per_gas": _decimal(row.base_fee_per_gas),
        "blob_gas_used": _decimal(row.blob_gas_used),
        "excess_blob_gas": _decimal(row.excess_blob_gas),
        "difficulty": _decimal(row.difficulty),
        "total_difficulty": _decimal(row.total_difficulty),
        "size": row.size,
        "extra_data": _hex(row.extra_data),
        "mix_hash": _hex(row.mix_hash),
        "nonce": _hex(row.nonce),
        "state_root": _hex(row.state_root),
        "transactions_root": _hex(row.transactions_root),
        "receipts_root": _hex(row.receipts_root),
        "withdrawals_root": _hex(row.withdrawals_root),
        "parent_beacon_block_root": _hex(row.parent_beacon_block_root),
        "requests_hash": _hex(row.requests_hash),
        "uncles_hash": _hex(row.uncles_hash),
        "uncles": _hashes(row.uncles),
        "logs_bloom": _hex(row.logs_bloom),
        "extra": row.extra,
        "unchecked": Check(row.unchecked).names,
    }


def transaction(row: Transaction) -> Json:
    return {
        "hash": _hex(row.hash),
        **_place(row),
        "type": row.type,
        "from": _hex(row.sender),
        "to": _hex(row.recipient),
        "value": _decimal(row.value),
        "success": row.success,
        "contract_address": _hex(row.contract_address),
        "nonce": _decimal(row.nonce),
        "gas": _decimal(row.gas),
        "gas_used": _decimal(row.gas_used),
        "cumulative_gas_used": _decimal(row.cumulative_gas_used),
        "gas_price": _decimal(row.gas_price),
        "effective_gas_price": _decimal(row.effective_gas_price),
        "max_fee_per_gas": _decimal(row.max_fee_per_gas),
        "max_priority_fee_per_gas": _decimal(row.max_priority_fee_per_gas),
        "max_fee_per_blob_gas": _decimal(row.max_fee_per_blob_gas),
        "blob_gas_used": _decimal(row.blob_gas_used),
        "blob_gas_price": _decimal(row.blob_gas_price),
        "blob_versioned_hashes": _hashes(row.blob_hashes),
        "access_list": row.access_list and [_access(entry) for entry in rlp.items(row.access_list)],
        "authorization_list": row.authorization_list and [_authorization(a) for a in rlp.items(row.authorization_list)],
        "chain_id": _decimal(row.chain_id),
        "input": _hex(row.input),
        "v": _decimal(row.v),
        "r": _word(row.r),
        "s": _word(row.s),
        "state_root": _hex(row.state_root),
        "extra": row.extra,
    }


def _place(row: Transaction) -> Json:
    return {
        "block_number": keys.block_of(row.id),
        "block_hash": _hex(row.block.hash),
        "timestamp": row.block.timestamp,
        "transaction_index": keys.position_of(row.id),
    }


def _within(transaction: Transaction) -> Json:
    return _place(transaction) | {"transaction_hash": _hex(transaction.hash)}


def _access(entry: bytes) -> Json:
    address, slots = rlp.items(entry)
    return {"address": _hex(rlp.payload(address)), "storage_keys": [_hex(rlp.payload(s)) for s in rlp.items(slots)]}


def _authorization(entry: bytes) -> Json:
    chain_id, address, nonce, y_parity, r, s = map(rlp.payload, rlp.items(entry))
    return {
        "chain_id": _decimal(int.from_bytes(chain_id)),
        "address": _hex(address),
        "nonce": _decimal(int.from_bytes(nonce)),
        "y_parity": _decimal(int.from_bytes(y_parity)),
        "r": _word(r),
        "s": _word(s),
    }


def log(row: Log) -> Json:
    return {
        **_within(row.transaction),
        "log_index": row.log_index,
        "address": _hex(row.address),
        "topics": [_hex(topic) for topic in row.topics],
        "data": _hex(row.data),
    }


def transfer(row: TokenTransfer) -> Json:
    return {
        **_within(row.transaction),
        "log_index": row.log_index,
        "batch_index": row.batch_index,
        "standard": TokenTransfer.STANDARDS[row.standard],
        "token": _hex(row.token),
        "from": _hex(row.sender),
        "to": _hex(row.recipient),
        "value": _decimal(row.value),
        "token_id": _decimal(row.token_id),
        "operator": _hex(row.operator),
    }


def withdrawal(row: Withdrawal) -> Json:
    return {
        "block_number": row.block_number,
        "index": _decimal(row.index),
        "validator_index": _decimal(row.validator_index),
        "address": _hex(row.address),
        "amount": _decimal(row.amount),
    }


def frame(frame: traces.Frame, trace_address: list[int]) -> Json:
    return {
        "trace_address": trace_address,
        "kind": traces.KINDS[frame.kind],
        "from": _hex(frame.sender),
        "to": _hex(frame.recipient),
        "value": _decimal(frame.amount),
        "gas": _decimal(frame.gas),
        "gas_used": _decimal(frame.gas_used),
        "success": frame.success,
        "error": frame.error,
        "input": _hex(frame.input),
        "output": _hex(frame.output),
    }


def _frame_place(row: models.InternalTransaction | models.CreatedContract) -> Json:
    trace_address = [int(position) for position in row.trace_address.split(",")]
    return _within(row.transaction) | {"trace_address": trace_address, "kind": traces.KINDS[row.kind]}


def internal_transaction(row: models.InternalTransaction) -> Json:
    return {
        **_frame_place(row),
        "from": _hex(row.sender),
        "to": _hex(row.recipient),
        "value": _decimal(row.value),
        "gas": _decimal(row.gas),
        "gas_used": _decimal(row.gas_used),
        "success": row.success,
        "error": row.error or None,
    }


def created_contract(row: models.CreatedContract) -> Json:
    return _frame_place(row) | {"address": _hex(row.address), "creator": _hex(row.creator)}


def token(row: models.Token) -> Json:
    return {
        "address": _hex(row.address),
        "standard": TokenTransfer.STANDARDS.get(row.standard or 0),
        "name": row.name,
        "symbol": row.symbol,
        "decimals": row.decimals,
        "total_supply": _decimal(row.total_supply),
        "read_at_block": row.read_at,
        "first_block": row.first_block,
    }


def balance(token: bytes, holder: bytes, token_id: int | None, amount: int | None) -> Json:
    return {"token": _hex(token), "token_id": _decimal(token_id), "address": _hex(holder), "balance": _decimal(amount)}


def holding(row: models.Holding) -> Json:
    return balance(row.token, row.holder, row.token_id, row.balance) | {
        "standard": TokenTransfer.STANDARDS[row.standard]
    }


def ownership(token: bytes, token_id: int, change: models.BalanceChange | None) -> Json:
    owner = change.owner if change and change.balance else None
    return {"token": _hex(token), "token_id": str(token_id), "owner": _hex(owner)}


def correction(row: models.BalanceCorrection) -> Json:
    corrected = balance(row.token, row.holder, row.token_id, row.actual)
    return {"block_number": row.block_number, **corrected, "summed": _decimal(row.summed)}


def abi_version(row: models.ContractAbi) -> Json:
    return {
        "address": _hex(row.address),
        "version": row.version,
        "name": row.name,
        "source": row.source,
        "verified": row.verified,
        "added_at": row.added_at.isoformat(timespec="seconds"),
    }


def proxy_link(row: models.ProxyLink) -> Json:
    return {"from": _hex(row.proxy), "to": _hex(row.target), "kind": row.kind, "block_number": row.block}


def signature(fragment: Fragment) -> Json:
    return {"selector": _hex(fragment.selector), "signature": fragment.declaration}
