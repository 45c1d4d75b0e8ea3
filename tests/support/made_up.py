"""Stores blocks that no node served, for tests that choose every timestamp, price and word."""

import hashlib
from typing import NamedTuple

from indexer import store
from indexer.models import CORE, Block, Chain, Log, Transaction
from xchain.core import spans
from xchain.core.database import writing


class Tx(NamedTuple):
    sender: bytes = bytes(20)
    recipient: bytes | None = None
    price: int | None = 1
    logs: tuple = ()  # of contract, first topic and data
    input: bytes = b""


class Made(NamedTuple):
    timestamp: int = 0
    transactions: tuple = ()
    gas_used: int | None = 0
    base_fee: int | None = None


def new_chain(chain_id=138):
    return Chain.objects.create(ordinal=Chain.objects.count(), chain_id=chain_id)


def _hash(*parts):
    return hashlib.sha256(repr(parts).encode()).digest()


def put(chain, blocks):
    """`blocks` are by number."""
    rows = {Block: [], Transaction: [], Log: []}
    for number, made in blocks.items():
        key, hash = chain.key(number), _hash(number, made)
        rows[Block].append(
            Block(key, len(made.transactions), 0, number, hash, b"", uncles=b"", timestamp=made.timestamp,
                  gas_used=made.gas_used, gas_limit=100, base_fee_per_gas=made.base_fee)
        )  # fmt: skip
        for position, tx in enumerate(made.transactions):
            rows[Transaction].append(
                Transaction(key + position, key, _hash(hash, position), 0, tx.sender, tx.recipient, input=tx.input,
                            gas_used=0, cumulative_gas_used=0, effective_gas_price=tx.price)
            )  # fmt: skip
        logs = [(key + position, *log) for position, tx in enumerate(made.transactions) for log in tx.logs]
        for index, (transaction, address, topic, data) in enumerate(logs):
            rows[Log].append(Log(key + index, transaction, index, address, data, topic))
    with writing():
        for model, own in rows.items():
            model.objects.bulk_create(own)
        for span in spans.of(blocks):
            store.mark(chain, CORE, span)
