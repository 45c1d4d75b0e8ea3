"""Blocks, transactions and decoded logs as documents. They decode as the API's replies do."""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet

from indexer import registry, signatures
from indexer.abi.codec import clean_text
from indexer.abi.interface import Decoded
from indexer.models import Block, Chain, Log, Transaction
from xchain.core import bulk, keys

Document = dict[str, Any]
Documents = list[tuple[str, Document | None]]  # each with its id; None where a log does not decode

BLOCK, TRANSACTION, LOG = KINDS = ("block", "transaction", "log")
_MOST_TEXT = 20_000  # characters, as in SQL

_TYPES = {
    "keyword": "kind block_hash transaction_hash miner from to value address name signature",
    "long": "key generation block_number position log_index",
    "boolean": "success",
}
LAYOUT: Document = {
    "settings": {
        "index": {"sort.field": "key", "sort.order": "desc"},  # a search for the newest then stops early
        "analysis": {
            "tokenizer": {
                "words": {"type": "char_group", "tokenize_on_chars": ["whitespace", "punctuation", "symbol"]}
            },
            "analyzer": {"words": {"type": "custom", "tokenizer": "words", "filter": ["lowercase"]}},
        },
    },
    "mappings": {
        "dynamic": "strict",
        "properties": {
            **{name: {"type": kind} for kind, names in _TYPES.items() for name in names.split()},
            "timestamp": {"type": "date", "format": "epoch_second", "ignore_malformed": True},
            "text": {"type": "text", "analyzer": "words", "index_options": "docs", "norms": False},
            "arguments": {"type": "object", "enabled": False},  # contracts choose the names, so they get no fields
        },
    },
}


def of_blocks(chain: Chain, span: range) -> Documents:
    rows = Block.objects.filter(pk__range=chain.bounds(span.start, span[-1]))
    return [
        _document(chain, BLOCK, key, block, {"miner": _hex(miner), "text": clean_text(extra or b"")[:_MOST_TEXT]})
        for key, miner, extra, *block in rows.values_list("pk", "miner", "extra_data", "hash", "timestamp")
    ]


def of_transactions(chain: Chain, among: QuerySet[Transaction]) -> Documents:
    rows = list(among.values_list("pk", "recipient", "input", "hash", "sender", "value", "success"))
    interfaces = registry.interfaces(chain, {row[1] for row in rows if row[1]})
    known = signatures.find({row[2][:4] for row in rows if len(row[2] or b"") >= 4})
    blocks, documents = _blocks(rows), []
    for key, recipient, data, hash, sender, value, success in rows:
        fields = {"transaction_hash": _hex(hash), "from": _hex(sender), "to": _hex(recipient), "success": success}
        fields["value"] = None if value is None else str(value)
        call = interfaces[recipient].call(data, known) if recipient and data else None
        documents.append(_document(chain, TRANSACTION, key, blocks[_block_key(key)], fields | _decoded(call)))
    return documents


def of_logs(chain: Chain, among: QuerySet[Log]) -> Documents:
    columns = ("pk", "address", "transaction_id", "log_index", "data", "topic0", "topic1", "topic2", "topic3")
    rows = list(among.values_list(*columns))
    interfaces = registry.interfaces(chain, {row[1] for row in rows})
    known = signatures.find({row[5] for row in rows if row[5]})
    hashes = bulk.fetch(Transaction, list({row[2] for row in rows}), "hash")
    blocks, documents = _blocks(rows), []
    for key, address, transaction, log_index, data, *topics in rows:
        event = interfaces[address].event(list(filter(None, topics)), data, known)
        fields = {"address": _hex(address), "transaction_hash": _hex(hashes[transaction][0]), "log_index": log_index}
        id, document = _document(chain, LOG, key, blocks[_block_key(key)], fields | _decoded(event))
        documents.append((id, document if event else None))
    return documents


def _blocks(rows: list[Any]) -> dict[int, bulk.Row]:
    return bulk.fetch(Block, list({_block_key(row[0]) for row in rows}), "hash", "timestamp")


def _block_key(key: int) -> int:
    return key - keys.position_of(key)


def _document(chain: Chain, kind: str, key: int, block: Any, fields: Document) -> tuple[str, Document | None]:
    """Its id holds the block's hash, so that a late write from before a reorg replaces nothing of after it."""
    (hash, timestamp), position = block, keys.position_of(key)
    return f"{hash.hex()}-{kind}-{position}", fields | {
        "kind": kind,
        "key": key,
        "generation": chain.generation,
        "block_number": keys.block_of(key),
        "block_hash": _hex(hash),
        "position": position,
        "timestamp": str(timestamp),
    }


def _decoded(decoded: Decoded | None) -> Document:
    if not decoded:
        return {}
    name, arguments = decoded.fragment.name, decoded.arguments
    text = " ".join([name, *_values(arguments)])[:_MOST_TEXT]
    # A keyword has a longest length, and a document that breaks it would hold up the stage.
    return {"name": name, "signature": decoded.fragment.signature[:_MOST_TEXT], "arguments": arguments, "text": text}


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)


def _hex(value: bytes | None) -> str | None:
    return None if value is None else f"0x{value.hex()}"
