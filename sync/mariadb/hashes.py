"""The preimages of an indexer block's hashes, as plain functions of rows."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import starmap
from typing import Any

import msgspec

from sync.documents import encode, row_type
from sync.mariadb.consensus import ROLE_OF
from sync.records import Row

LEDGER_KEYS = ("action_index", "address", "tick", "amount")
_MOVE_KEYS = ("action_index", "contract_index", "source_address", "tick", "amount", "status")
KEYS = {
    "credits": LEDGER_KEYS,
    "debits": LEDGER_KEYS,
    "escrows": LEDGER_KEYS,
    "actions": ("action_index", "tx_index", "action"),
    "contracts": ("action_index", "source_address", "code_hash", "status"),
    "state": ("contract_index", "state_key", "state_value"),
    "executions": ("action_index", "contract_index", "caller_address", "gas_used", "status", "emitted_count"),
    "emissions": ("execution_index", "emitted_action", "action_index", "position"),
    "deposits": _MOVE_KEYS,
    "withdrawals": _MOVE_KEYS,
}
_LEDGER, _CONTRACTS = tuple(KEYS)[:3], tuple(KEYS)[4:]
_LONG_NUMBER = re.compile(rb'":-?[0-9]{16}')


def digest(preimage: object) -> str:
    encoded = encode(preimage)
    if _LONG_NUMBER.search(encoded):
        encoded = encode(_as_doubles(msgspec.to_builtins(preimage)))
    return hashlib.sha256(encoded).hexdigest()


def _as_doubles(value: Any) -> Any:
    """The hashes were defined in JavaScript, which prints a double's shortest digits and pads them with zeros."""
    if isinstance(value, dict):
        return {key: _as_doubles(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_doubles, value))
    return int(Decimal(repr(float(value)))) if type(value) is int else value


def objects(keys: tuple[str, ...], rows: Sequence[Row]) -> list[Any]:
    return list(starmap(row_type(keys), rows))


def in_order(rows: list[Row]) -> list[Row]:
    """By each column in turn: nulls first, and text by code point as if padded with spaces."""
    if len({row[0] for row in rows}) == len(rows) and all(type(row[0]) is int for row in rows):
        return sorted(rows)
    width = max((len(value) for row in rows for value in row if type(value) is str), default=0)
    return sorted(rows, key=lambda row: [() if v is None else (v.ljust(width) if type(v) is str else v,) for v in row])


def block_hashes(
    height: int, lists: Mapping[str, list[Row]], previous: Mapping[str, str | None] | None
) -> dict[str, str]:
    """`lists` are sorted, with the columns of KEYS. `previous` is None where there is no block before."""
    ledger = {
        name: objects(
            LEDGER_KEYS, [(r[0], ROLE_OF[r[1]], *r[2:]) if r[1] in ROLE_OF else r for r in lists.get(name, [])]
        )
        for name in _LEDGER
    }
    bodies: dict[str, dict[str, Any]] = {
        "ledger_hash": ledger,
        "actions_hash": {str(at): row for at, row in enumerate(objects(KEYS["actions"], lists.get("actions", [])))},
        "contract_hash": {name: objects(KEYS[name], lists.get(name, [])) for name in _CONTRACTS},
    }
    for name, body in bodies.items():
        body["block_index"] = height
        if previous is not None:
            body["previous_hash"] = previous[name]
        body["hash_version"] = 1
    return {name: digest(body) for name, body in bodies.items()}
