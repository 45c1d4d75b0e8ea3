"""What replies look like, as JSON Schema. The OpenAPI document and the columns of exports both follow from these."""

from collections.abc import Collection, Iterable

from explorer_api.presenters import Json
from indexer.evm.traces import KINDS
from indexer.models import ContractAbi, TokenTransfer

TEXT: Json = {"type": "string"}
INTEGER: Json = {"type": "integer"}
NUMBER: Json = {"type": "number"}
BOOLEAN: Json = {"type": "boolean"}
OBJECT: Json = {"type": "object"}
TIME = TEXT | {"format": "date-time"}
AMOUNT = TEXT | {"pattern": "^[0-9]+$", "examples": ["1000000000"]}
BYTES = TEXT | {"pattern": "^0x([0-9a-f]{2})*$", "examples": ["0x"]}
HASH = TEXT | {"pattern": "^0x[0-9a-f]{64}$"}
ADDRESS = TEXT | {"pattern": "^0x[0-9a-f]{40}$"}


def record(title: str | None, fields: Json, optional: Collection[str] = ()) -> Json:
    """One that has a title is listed under that name in the schema."""
    required = [name for name in fields if name not in optional]
    shape = {"type": "object", "properties": fields, "required": required, "additionalProperties": False}
    return shape | {"title": title} if title else shape


def extended(title: str | None, shape: Json, fields: Json) -> Json:
    return record(title, shape["properties"] | fields)


def nullable(shape: Json) -> Json:
    return {"anyOf": [shape, {"type": "null"}]}


def array(shape: Json) -> Json:
    return {"type": "array", "items": shape}


def choice(values: Iterable[str]) -> Json:
    return TEXT | {"enum": list(values)}


def _each(shape: Json, names: str) -> Json:
    return dict.fromkeys(names.split(), shape)


SPANS = array(array(INTEGER)) | {"description": "Pairs of first and last block."}
COVERAGE = record(
    "Coverage",
    {
        "status": choice(["complete", "partial", "pending", "unavailable"])
        | {"description": "An empty list means none only where this is `complete`."},
        **_each(nullable(INTEGER), "first last"),
        **_each(SPANS, "missing unavailable"),
        "from_genesis": BOOLEAN,
    },
    optional=["missing", "unavailable", "from_genesis"],
)
ERROR = record("Error", {"error": TEXT, "code": TEXT})


def page(row: Json, **more: Json) -> Json:
    return record(None, {"results": array(row), "next": nullable(TEXT), "coverage": COVERAGE, **more})


STANDARD = choice(TokenTransfer.STANDARDS.values())
DECODED = record(
    "Decoded",
    {
        **_each(TEXT, "name signature"),
        "args": nullable(OBJECT),
        "source": choice(["abi", "standard", "signature"]),
        "partial": BOOLEAN,
    },
)
CHAIN = record(
    "Chain",
    {
        "chain_id": INTEGER,
        "profile": TEXT,
        "genesis_hash": nullable(HASH),
        **_each(nullable(INTEGER), "head latest_indexed finalized"),
        **_each(SPANS, "ranges gaps"),
        "stages": OBJECT | {"additionalProperties": SPANS},
        "halted": BOOLEAN,
    },
)
BLOCK = record(
    "Block",
    {
        "number": INTEGER,
        **_each(HASH, "hash parent_hash"),
        "timestamp": INTEGER,
        "miner": nullable(ADDRESS),
        "transaction_count": INTEGER,
        **_each(nullable(AMOUNT), "gas_used gas_limit base_fee_per_gas blob_gas_used excess_blob_gas"),
        **_each(nullable(AMOUNT), "difficulty total_difficulty"),
        "size": nullable(INTEGER),
        **_each(nullable(BYTES), "extra_data mix_hash nonce state_root transactions_root receipts_root"),
        **_each(nullable(BYTES), "withdrawals_root parent_beacon_block_root requests_hash uncles_hash"),
        "uncles": array(HASH),
        "logs_bloom": nullable(BYTES),
        "extra": nullable(OBJECT),
        "unchecked": array(TEXT),
    },
)
_PLACE = {"block_number": INTEGER, "block_hash": HASH, "timestamp": INTEGER, "transaction_index": INTEGER}
_WITHIN = _PLACE | {"transaction_hash": HASH}
_ACCESS = record("Access", {"address": BYTES, "storage_keys": array(BYTES)})
_AUTHORIZATION = record(
    "Authorization", {"address": BYTES, **_each(AMOUNT, "chain_id nonce y_parity"), **_each(BYTES, "r s")}
)
TRANSACTION = record(
    "Transaction",
    {
        "hash": HASH,
        **_PLACE,
        "type": INTEGER,
        "from": ADDRESS,
        "to": nullable(ADDRESS),
        "value": nullable(AMOUNT),
        "success": nullable(BOOLEAN),
        "contract_address": nullable(ADDRESS),
        **_each(nullable(AMOUNT), "nonce gas"),
        **_each(AMOUNT, "gas_used cumulative_gas_used"),
        **_each(nullable(AMOUNT), "gas_price effective_gas_price max_fee_per_gas max_priority_fee_per_gas"),
        **_each(nullable(AMOUNT), "max_fee_per_blob_gas blob_gas_used blob_gas_price"),
        "blob_versioned_hashes": nullable(array(HASH)),
        "access_list": nullable(array(_ACCESS)),
        "authorization_list": nullable(array(_AUTHORIZATION)),
        "chain_id": nullable(AMOUNT),
        "input": nullable(BYTES),
        "v": nullable(AMOUNT),
        **_each(nullable(BYTES), "r s state_root"),
        "extra": nullable(OBJECT),
        "decoded": nullable(DECODED),
    },
)
LOG = record(
    "Log",
    {
        **_WITHIN,
        "log_index": INTEGER,
        "address": ADDRESS,
        "topics": array(HASH),
        "data": BYTES,
        "decoded": nullable(DECODED),
    },
)
TRANSFER = record(
    "TokenTransfer",
    {
        **_WITHIN,
        **_each(INTEGER, "log_index batch_index"),
        "standard": STANDARD,
        **_each(ADDRESS, "token from to"),
        "value": AMOUNT,
        "token_id": nullable(AMOUNT),
        "operator": nullable(ADDRESS),
    },
)
FULL_TRANSACTION = extended("FullTransaction", TRANSACTION, {"logs": array(LOG), "token_transfers": array(TRANSFER)})
WITHDRAWAL = record(
    "Withdrawal",
    {"block_number": INTEGER, **_each(AMOUNT, "index validator_index"), "address": ADDRESS, "amount": AMOUNT},
)
_NESTED = {"trace_address": array(INTEGER), "kind": choice(KINDS)}
_CALL = {
    **_each(nullable(ADDRESS), "from to"),
    **_each(nullable(AMOUNT), "value gas gas_used"),
    "success": BOOLEAN,
    "error": nullable(TEXT),
}
FRAME = record(
    "Frame",
    {
        **_NESTED,
        **_CALL,
        **_each(nullable(BYTES), "input output"),
        **_each(nullable(DECODED), "decoded revert"),
        "revert_reason": nullable(TEXT),
    },
)
TRACE = record("Trace", {"results": nullable(array(FRAME)), "coverage": COVERAGE})
INTERNAL = record("InternalTransaction", _WITHIN | _NESTED | _CALL)
CREATED = record("CreatedContract", _WITHIN | _NESTED | {"address": ADDRESS, "creator": nullable(ADDRESS)})
CREATION = record("Creation", _WITHIN | {"creator": ADDRESS, "factory": nullable(ADDRESS)})
HISTORY_ENTRY = record(
    "HistoryEntry",
    {
        "type": choice(["transaction", "token_transfer", "internal_transaction"]),
        **_WITHIN,
        **_each(nullable(ADDRESS), "from to"),
        "value": nullable(AMOUNT),
        "success": nullable(BOOLEAN),
        "token": nullable(ADDRESS),
        "token_id": nullable(AMOUNT),
        "standard": nullable(STANDARD),
        "log_index": nullable(INTEGER),
        "trace_address": nullable(array(INTEGER)),
        "contract_address": nullable(ADDRESS),
    },
)
TOKEN = record(
    "Token",
    {
        "address": ADDRESS,
        "standard": nullable(STANDARD),
        **_each(nullable(TEXT), "name symbol"),
        "decimals": nullable(INTEGER),
        "total_supply": nullable(AMOUNT),
        "read_at_block": nullable(INTEGER),
        "first_block": INTEGER,
    },
)
COUNTED_TOKEN = extended(
    "CountedToken", TOKEN, {"holder_count": nullable(INTEGER), "unknown_balances": INTEGER, "coverage": COVERAGE}
)
_BALANCE = {"token": ADDRESS, "token_id": nullable(AMOUNT), "address": ADDRESS, "balance": nullable(AMOUNT)}
_AS_OF = {"block_number": INTEGER, "coverage": COVERAGE}
BALANCE = record("TokenBalance", _BALANCE | _AS_OF)
HOLDING = record("Holding", _BALANCE | {"standard": STANDARD})
HELD = extended("HeldToken", HOLDING, {**_each(nullable(TEXT), "name symbol"), "decimals": nullable(INTEGER)})
NFT = record("Nft", {"token_id": AMOUNT, "owner": ADDRESS, "balance": AMOUNT})
OWNERSHIP = record(
    "Ownership", {"token": ADDRESS, "token_id": AMOUNT, "owner": nullable(ADDRESS), "known": BOOLEAN} | _AS_OF
)
CORRECTION = record("Correction", {"block_number": INTEGER, **_BALANCE, "summed": nullable(AMOUNT)})
ABI_VERSION = record(
    "AbiVersion",
    {
        "address": ADDRESS,
        "version": INTEGER,
        "name": TEXT,
        "source": choice(ContractAbi.Source.values),
        "verified": BOOLEAN,
        "added_at": TIME,
    },
)
ABI = extended("Abi", ABI_VERSION, {"abi": array(OBJECT)})
_LINK = record("ProxyLink", {**_each(ADDRESS, "from to"), "kind": TEXT, "block_number": INTEGER})
CONTRACT = record(
    "Contract",
    {
        "address": ADDRESS,
        "creation": nullable(CREATION),
        "abis": array(ABI_VERSION),
        "proxy_links": array(_LINK),
        "coverage": COVERAGE,
    },
)
SIGNATURE = record("Signature", {"selector": BYTES, "signature": TEXT})
REORG = record("Reorg", {**_each(INTEGER, "first_block depth"), **_each(BYTES, "old_hash new_hash"), "seen_at": TIME})
ETHER = record(
    "EtherBalance",
    {
        "status": choice(["available", "unavailable"]),
        "reason": nullable(TEXT),
        "balance": nullable(AMOUNT),
        "block_number": nullable(INTEGER) | {"description": "Null for the node's latest block."},
    },
)
SUMMARY = record(
    "Address",
    {
        "address": ADDRESS,
        "ether": ETHER,
        "nonce": nullable(AMOUNT),
        "is_contract": nullable(BOOLEAN),
        "name": nullable(TEXT),
        "token": nullable(TOKEN),
        "creation": nullable(CREATION),
        **_each(nullable(INTEGER), "first_block last_block"),
        "coverage": COVERAGE,
    },
)
