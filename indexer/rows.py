"""Turns a checked block into the rows of the core tables, and rows back into a block."""

from typing import NamedTuple

from msgspec.structs import astuple

from indexer.evm.errors import Invalid
from indexer.evm.records import Block, Check, Header, Log, Transaction, Withdrawal
from indexer.evm.transfers import TRANSFER_EVENTS, transfers_in
from xchain.core import keys
from xchain.core.bulk import Row

_NO_TOPICS = [(None,) * (4 - count) for count in range(5)]


class Rows(NamedTuple):
    """In the order of `CORE_TABLES`."""

    blocks: list[Row]
    transactions: list[Row]
    logs: list[Row]
    transfers: list[Row]
    withdrawals: list[Row]

    @classmethod
    def empty(cls) -> "Rows":
        return cls([], [], [], [], [])


def to_rows(ordinal: int, block: Block) -> Rows:
    base = keys.pack(ordinal, block.header.number)
    logs: list[Row] = []
    transfers: list[Row] = []
    for transaction_key, emitted in enumerate(block.logs, base):
        for log in emitted:
            topics, index = log.topics, log.log_index
            logs.append(
                (base + len(logs), transaction_key, index, log.address, log.data, *topics, *_NO_TOPICS[len(topics)])
            )
            if topics and topics[0] in TRANSFER_EVENTS:
                for transfer in transfers_in(log):
                    transfers.append((base + len(transfers), transaction_key, index, *transfer))
    rows = Rows(
        [(base, len(block.transactions), int(block.unchecked), *astuple(block.header))],
        [(key, base, *astuple(tx)) for key, tx in enumerate(block.transactions, base)],
        logs,
        transfers,
        [(key, *astuple(withdrawal)) for key, withdrawal in enumerate(block.withdrawals, base)],
    )
    if max(map(len, rows)) > keys.MAX_POSITION:
        raise Invalid(f"it has more than {keys.MAX_POSITION} rows of one kind")
    return rows


def from_rows(rows: Rows) -> Block:
    """The block that one block's rows describe. Derived rows and keys are not read."""
    ((_, _, unchecked, *header),) = rows.blocks
    logs: dict[int, list[Log]] = {row[0]: [] for row in rows.transactions}
    for _, transaction_key, index, address, data, *topics in rows.logs:
        logs.get(transaction_key, []).append(Log(index, address, data, [t for t in topics if t is not None]))
    return Block(
        Header(*header),
        [Transaction(*row[2:]) for row in rows.transactions],
        list(logs.values()),
        [None] * len(logs),
        [Withdrawal(*row[1:]) for row in rows.withdrawals],
        Check(unchecked),
    )
