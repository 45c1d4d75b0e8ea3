"""Turns a node's JSON into typed records, and refuses receipts that belong to another block."""

from binascii import unhexlify
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, overload

import msgspec

from indexer.evm import rlp, wire
from indexer.evm.errors import Invalid, NotReady
from indexer.evm.hashes import created_address
from indexer.evm.records import LAST_ETHEREUM_TYPE, Block, Extra, Header, Log, Transaction, Withdrawal
from xchain.core.errors import one_line
from xchain.core.shapes import check_depth

Json = bytes | msgspec.Raw

_HEADER = msgspec.json.Decoder(wire.Header)
_BLOCK = msgspec.json.Decoder(wire.Block)
_RECEIPTS = msgspec.json.Decoder(list[wire.Receipt | None])

# Fields that only repeat what the block says elsewhere.
_REPEATED = {"blockHash", "blockNumber", "blockTimestamp", "transactionIndex", "type"}
_KNOWN_OF_BLOCK = set(wire.Block.__struct_encode_fields__)
_KNOWN_OF_TRANSACTION = {*wire.Transaction.__struct_encode_fields__, *_REPEATED}
_KNOWN_OF_RECEIPT = {*wire.Receipt.__struct_encode_fields__, *_REPEATED} - {"l1Fee"}


@contextmanager
def reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Invalid(f"the node sent a malformed {what}: {one_line(error, 150)}") from None


@overload
def quantity(text: str) -> int: ...
@overload
def quantity(text: str | None) -> int | None: ...
def quantity(text: str | None) -> int | None:
    if text is None:
        return None
    value = int(text, 16)
    if value >> 256 or text[1:2] != "x":  # without its 0x, it may be decimal
        raise ValueError(f"{text[:80]} is not a uint256")
    return value


@overload
def data(text: str) -> bytes: ...
@overload
def data(text: str | None) -> bytes | None: ...
def data(text: str | None) -> bytes | None:
    if text is None:
        return None
    if text[:2] != "0x" and text:  # its length was checked with the 0x
        raise ValueError(f"{text[:80]} does not start with 0x")
    return unhexlify(text[2:])


def _scalar(text: str | None) -> bytes | None:
    value = quantity(text)
    return None if value is None else value.to_bytes((value.bit_length() + 7) >> 3)


def read_header(reply: Json) -> Header:
    with reading("header"):
        return _header(_HEADER.decode(reply))


def parse_block(reply: Json) -> wire.Block:
    """Enough to know which receipts to ask for."""
    with reading("block"):
        return _BLOCK.decode(reply)


def read_block(parsed: wire.Block, block_reply: Json, receipts_reply: Json, *, unusual: bool = False) -> Block:
    """Fields that Ethereum lacks are kept where the block shows that it has some, or the chain is `unusual`."""
    with reading("receipt"):
        receipts = _own_receipts(parsed, _RECEIPTS.decode(receipts_reply))
    with reading("block"):
        header = _header(parsed)
        block = Block(
            header,
            [_transaction(*pair, header.base_fee_per_gas) for pair in zip(parsed.transactions, receipts, strict=True)],
            [_logs(receipt.logs) for receipt in receipts],
            [data(receipt.logs_bloom) for receipt in receipts],
            [_withdrawal(withdrawal) for withdrawal in parsed.withdrawals or ()],
        )
        foreign = any(tx.type > LAST_ETHEREUM_TYPE for tx in block.transactions)
        if unusual or foreign or any(receipt.l1_fee for receipt in receipts):
            _keep_extras(block, msgspec.json.decode(block_reply), msgspec.json.decode(receipts_reply))
    return block


def _own_receipts(block: wire.Block, found: list[wire.Receipt | None]) -> list[wire.Receipt]:
    receipts = [receipt for receipt in found if receipt]
    for receipt in receipts:
        if receipt.block_hash != block.hash and data(receipt.block_hash) != data(block.hash):
            raise Invalid(f"its hash is {one_line(block.hash)}, but a receipt is of {one_line(receipt.block_hash)}")
    if len(receipts) != len(block.transactions):
        kind = NotReady if len(receipts) < len(block.transactions) else Invalid
        raise kind(f"the node has {len(receipts)} receipts for its {len(block.transactions)} transactions")
    for index, (tx, receipt) in enumerate(zip(block.transactions, receipts, strict=True)):
        if receipt.transaction_hash != tx.hash and data(receipt.transaction_hash) != data(tx.hash):
            raise Invalid(f"receipt {index} is of another transaction")
        if receipt.sender != tx.sender and data(receipt.sender) not in (None, data(tx.sender)):
            raise Invalid(f"transaction {index} and its receipt name different senders")
    return receipts


def _header(h: wire.Header) -> Header:
    return Header(
        quantity(h.number), data(h.hash), data(h.parent_hash), data(h.sha3_uncles), data(h.miner),
        data(h.state_root), data(h.transactions_root), data(h.receipts_root), data(h.logs_bloom),
        quantity(h.difficulty), quantity(h.gas_limit), quantity(h.gas_used), quantity(h.timestamp),
        data(h.extra_data), data(h.mix_hash), None if h.nonce is None else quantity(h.nonce).to_bytes(32)[-8:],
        quantity(h.base_fee_per_gas), data(h.withdrawals_root), quantity(h.blob_gas_used),
        quantity(h.excess_blob_gas), data(h.parent_beacon_block_root), data(h.requests_hash),
        quantity(h.size), quantity(h.total_difficulty), b"".join(map(data, h.uncles or ())),
    )  # fmt: skip


def _transaction(t: wire.Transaction, receipt: wire.Receipt, base_fee: int | None) -> Transaction:
    kind, status = quantity(t.type) or 0, quantity(receipt.status)
    if kind > 255 or status not in (1, 0, None):
        raise ValueError(f"transaction {t.hash} has type {kind} and status {status}")
    tx = Transaction(
        data(t.hash), kind, data(t.sender), data(t.to), quantity(t.nonce), quantity(t.value), quantity(t.gas),
        quantity(t.gas_price), data(t.input), quantity(t.v), _scalar(t.r), _scalar(t.s),
        None if status is None else status == 1, quantity(receipt.gas_used), quantity(receipt.cumulative_gas_used),
        quantity(receipt.effective_gas_price), data(receipt.contract_address), data(receipt.root) or None,
    )  # fmt: skip
    if kind:
        _add_typed_fields(tx, t)
    elif tx.v is not None and tx.v >= 35:
        tx.chain_id = (tx.v - 35) >> 1
    if receipt.blob_gas_used:
        tx.blob_gas_used, tx.blob_gas_price = quantity(receipt.blob_gas_used), quantity(receipt.blob_gas_price)
    if tx.effective_gas_price is None:
        tx.effective_gas_price = price_of(tx, base_fee)
    if tx.recipient is None:
        if kind > LAST_ETHEREUM_TYPE:
            tx.recipient = data(receipt.to)  # a batch of calls names none itself
        elif tx.contract_address is None and tx.nonce is not None:
            tx.contract_address = created_address(tx.sender, tx.nonce)
    elif tx.contract_address == bytes(20):
        tx.contract_address = None
    return tx


def price_of(tx: Transaction, base_fee: int | None) -> int | None:
    """What it pays for gas, by Ethereum's rules."""
    if tx.max_fee_per_gas is None or base_fee is None:
        return tx.gas_price
    return min(tx.max_fee_per_gas, base_fee + (tx.max_priority_fee_per_gas or 0))


def _add_typed_fields(tx: Transaction, t: wire.Transaction) -> None:
    """Only those of its own type: a stray one would be stored without any hash over it."""
    kind = tx.type
    tx.chain_id = quantity(t.chain_id)
    if t.y_parity is not None:
        tx.v = quantity(t.y_parity)
    elif tx.v is not None and tx.v >= 27:
        tx.v = (tx.v + 1) & 1  # some nodes send a typed transaction's parity in the legacy form
    if t.access_list is not None:
        tx.access_list = rlp.sequence(b"".join(map(_access, t.access_list))) if t.access_list else rlp.EMPTY_LIST
    if kind > 1:
        tx.max_fee_per_gas = quantity(t.max_fee_per_gas)
        tx.max_priority_fee_per_gas = quantity(t.max_priority_fee_per_gas)
    if t.blob_versioned_hashes is not None and kind not in (1, 2, 4):
        tx.max_fee_per_blob_gas = quantity(t.max_fee_per_blob_gas)
        tx.blob_hashes = b"".join(map(data, t.blob_versioned_hashes))
    if t.authorization_list is not None and kind > 3:
        tx.authorization_list = rlp.sequence(b"".join(map(_authorization, t.authorization_list)))


def _access(entry: wire.Access) -> bytes:
    keys = b"".join([rlp.string(data(key)) for key in entry.storage_keys or ()])
    return rlp.sequence(rlp.string(data(entry.address)) + rlp.sequence(keys))


def _authorization(a: wire.Authorization) -> bytes:
    numbers = [rlp.integer(quantity(n)) for n in (a.chain_id, a.nonce, a.y_parity or a.v or "0x0", a.r, a.s)]
    return rlp.sequence(b"".join([numbers[0], rlp.string(data(a.address)), *numbers[1:]]))


def _logs(logs: list[wire.Log]) -> list[Log]:
    return [
        Log(
            int(log.log_index or "0", 16),
            unhexlify(log.address[2:]),
            unhexlify(log.data.removeprefix("0x")),
            [unhexlify(topic[2:]) for topic in log.topics],
        )
        for log in logs
    ]


def _withdrawal(w: wire.Withdrawal) -> Withdrawal:
    return Withdrawal(quantity(w.index), quantity(w.validator_index), data(w.address), quantity(w.amount))


def _keep_extras(block: Block, whole: dict[str, Any], receipts: list[Extra | None]) -> None:
    def others(fields: Extra, known: set[str]) -> Extra:
        kept = {name: fields[name] for name in sorted(fields.keys() - known) if fields[name] is not None}
        check_depth(kept.values())
        return kept

    block.header.extra = others(whole, _KNOWN_OF_BLOCK) or None
    for tx, sent, receipt in zip(block.transactions, whole["transactions"], filter(None, receipts), strict=True):
        tx.extra = others(sent, _KNOWN_OF_TRANSACTION) | others(receipt, _KNOWN_OF_RECEIPT) or None
