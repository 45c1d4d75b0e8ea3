"""The bytes that a chain hashes: headers, transactions, receipts and withdrawals.

A record that lacks a field that its encoding needs raises TypeError, KeyError or ValueError.
"""

from typing import Any

from indexer.evm.decoding import data, quantity
from indexer.evm.records import LAST_ETHEREUM_TYPE, OP_DEPOSIT, Header, Log, Transaction, Withdrawal
from indexer.evm.rlp import EMPTY, integer, sequence, string

CANNOT_ENCODE = (TypeError, KeyError, ValueError, AttributeError)

# Names in snake_case are fields of the record; the others are in its `extra`, where "?" marks an optional one.
_ROLLUP_LAYOUTS = {
    OP_DEPOSIT: "sourceHash sender recipient mint? value gas isSystemTx? input",
    0x64: "chain_id requestId sender recipient value",
    0x65: "chain_id sender nonce max_fee_per_gas gas recipient value input",
    0x66: "chain_id requestId sender max_fee_per_gas gas recipient value input",
    0x68: "chain_id nonce sender max_fee_per_gas gas recipient value input ticketId refundTo maxRefund "
    "submissionFeeRefund",
    0x69: "chain_id requestId sender l1BaseFee depositValue max_fee_per_gas gas retryTo? retryValue beneficiary "
    "maxSubmissionFee refundTo retryData?",
    0x6A: "chain_id input",
}
_EXTRA_DATA = {"sourceHash", "requestId", "ticketId", "refundTo", "retryTo", "beneficiary", "retryData"}


def _item(value: Any) -> bytes:
    return integer(value) if isinstance(value, int) else string(value)


def header(h: Header, extra_data: bytes | None) -> bytes:
    always = (
        h.parent_hash, h.uncles_hash, h.miner, h.state_root, h.transactions_root, h.receipts_root, h.logs_bloom,
        h.difficulty, h.number, h.gas_limit, h.gas_used, h.timestamp, extra_data, h.mix_hash, h.nonce,
    )  # fmt: skip
    since_forks = (
        h.base_fee_per_gas, h.withdrawals_root, h.blob_gas_used, h.excess_blob_gas, h.parent_beacon_block_root,
        h.requests_hash,
    )  # fmt: skip
    return sequence(b"".join(map(_item, [*always, *[value for value in since_forks if value is not None]])))


def _envelope(kind: int, payload: bytes) -> bytes:
    return bytes((kind,)) + sequence(payload) if kind else sequence(payload)


def _unsigned(tx: Any) -> bytes:
    kind = tx.type
    call = integer(tx.gas) + string(tx.recipient or b"") + integer(tx.value) + string(tx.input)
    if kind == 0:
        return integer(tx.nonce) + integer(tx.gas_price) + call
    price = integer(tx.gas_price) if kind == 1 else integer(tx.max_priority_fee_per_gas) + integer(tx.max_fee_per_gas)
    fields: bytes = integer(tx.chain_id) + integer(tx.nonce) + price + call + (tx.access_list or sequence(b""))
    if kind == 3:
        hashes = [string(tx.blob_hashes[at : at + 32]) for at in range(0, len(tx.blob_hashes), 32)]
        fields += integer(tx.max_fee_per_blob_gas) + sequence(b"".join(hashes))
    elif kind == 4:
        fields += tx.authorization_list
    return fields


def signed_part(tx: Transaction) -> bytes:
    """What the sender's signature covers."""
    replay_guard = integer(tx.chain_id) + EMPTY * 2 if tx.type == 0 and tx.chain_id is not None else b""
    return _envelope(tx.type, _unsigned(tx) + replay_guard)


def transaction(tx: Transaction) -> bytes:
    if tx.type > LAST_ETHEREUM_TYPE:
        return _envelope(tx.type, b"".join(_rollup_field(tx, name) for name in _ROLLUP_LAYOUTS[tx.type].split()))
    return _envelope(tx.type, _unsigned(tx) + integer(tx.v) + string(tx.r) + string(tx.s))  # type: ignore[arg-type]


def _rollup_field(tx: Transaction, name: str) -> bytes:
    if name in tx.__struct_fields__:
        return string(tx.recipient or b"") if name == "recipient" else _item(getattr(tx, name))
    extra, optional, name = tx.extra or {}, name.endswith("?"), name.rstrip("?")
    value = extra.get(name, False) if optional else extra[name]
    if isinstance(value, bool):
        return integer(value)
    return _item(data(value) if name in _EXTRA_DATA else quantity(value))


def receipt(tx: Transaction, bloom: bytes, logs: list[Log], *, prefer_root: bool = False) -> bytes:
    by_root = tx.success is None or (prefer_root and tx.state_root is not None)
    outcome = string(tx.state_root) if by_root else b"\x01" if tx.success else EMPTY  # type: ignore[arg-type]
    fields = outcome + integer(tx.cumulative_gas_used) + string(bloom) + sequence(b"".join(map(_log, logs)))
    if tx.type == OP_DEPOSIT and tx.extra and "depositReceiptVersion" in tx.extra:
        fields += _rollup_field(tx, "depositNonce") + _rollup_field(tx, "depositReceiptVersion")
    return _envelope(tx.type, fields)


def _log(log: Log) -> bytes:
    topics = sequence(b"\xa0".join([b"", *log.topics]))
    return sequence(b"\x94" + log.address + topics + string(log.data))


def withdrawal(w: Withdrawal) -> bytes:
    return sequence(integer(w.index) + integer(w.validator_index) + string(w.address) + integer(w.amount))
