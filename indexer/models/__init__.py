from indexer.models.blocks import CORE_TABLES, Block, BlockRow, Log, TokenTransfer, Transaction, Withdrawal
from indexer.models.chains import Chain, IndexedRange, ParkedBlock, Reorg

__all__ = [
    "CORE_TABLES",
    "Block",
    "BlockRow",
    "Chain",
    "IndexedRange",
    "Log",
    "ParkedBlock",
    "Reorg",
    "TokenTransfer",
    "Transaction",
    "Withdrawal",
]
