"""The demo's blocks, receipts and traces in a node's JSON."""

from itertools import count
from typing import Any

from indexer.demo.world import Action
from indexer.evm.hashes import bloom
from indexer.evm.records import Header, Transaction, Withdrawal

Json = dict[str, Any]


def _hex(value: int | bytes | None) -> str | None:
    if value is None:
        return None
    return hex(value) if isinstance(value, int) else "0x" + value.hex()


def _fields(record: object, names: str) -> Json:
    """The named fields that are set, in camel case."""
    values = {name: getattr(record, name) for name in names.split()}
    return {name[0] + name.title().replace("_", "")[1:]: _hex(v) for name, v in values.items() if v is not None}


def entry(header: Header, txs: list[Transaction], actions: list[Action], withdrawals: list[Withdrawal]) -> Json:
    block = _fields(
        header,
        "number hash parent_hash miner state_root transactions_root receipts_root logs_bloom difficulty gas_limit "
        "gas_used timestamp extra_data mix_hash nonce base_fee_per_gas withdrawals_root",
    )
    block |= {"sha3Uncles": _hex(header.uncles_hash), "uncles": [], "transactions": []}
    block["withdrawals"] = [_fields(withdrawal, "index validator_index address amount") for withdrawal in withdrawals]
    receipts, calls, log_indexes = [], [], count()
    for index, (tx, action) in enumerate(zip(txs, actions, strict=True)):
        place = {"blockHash": block["hash"], "blockNumber": block["number"], "transactionIndex": hex(index)}
        parties = {"from": _hex(tx.sender), "to": _hex(tx.recipient)}
        block["transactions"].append(place | parties | _transaction(tx))
        place = place | {"transactionHash": _hex(tx.hash)}
        logs = [
            place
            | _fields(log, "address data")
            | {"topics": list(map(_hex, log.topics)), "logIndex": hex(next(log_indexes)), "removed": False}
            for log in action.logs
        ]
        outcome = {"status": _hex(tx.success), "contractAddress": _hex(tx.contract_address)}
        gas = _fields(tx, "type gas_used cumulative_gas_used effective_gas_price")
        receipts.append(place | parties | outcome | gas | {"logs": logs, "logsBloom": _hex(bloom(action.logs))})
        calls.append({"txHash": _hex(tx.hash), "result": _frame(tx, action)})
    return {"block": block, "receipts": receipts, "calls": calls}


def _transaction(tx: Transaction) -> Json:
    fields = _fields(
        tx, "hash type chain_id nonce value gas gas_price max_fee_per_gas max_priority_fee_per_gas input v"
    )
    fields |= {"r": hex(int.from_bytes(tx.r or b"")), "s": hex(int.from_bytes(tx.s or b""))}
    return fields | ({"accessList": [], "yParity": fields["v"]} if tx.type else {})


def _frame(tx: Transaction, action: Action) -> Json:
    callee = _hex(tx.recipient or tx.contract_address)
    frame = {"type": "CALL" if tx.recipient else "CREATE", "from": _hex(tx.sender), "to": callee}
    frame |= _fields(tx, "value gas gas_used input")
    if action.revert_data is not None:
        frame |= {"error": "execution reverted", "output": _hex(action.revert_data)}
    payment = {"type": "CALL", "from": callee, "gas": hex(2300), "gasUsed": "0x0", "input": "0x"}
    payments = [payment | {"to": _hex(payee), "value": hex(amount)} for payee, amount in action.payouts]
    return frame | {"calls": payments} if payments else frame
