from indexer.models.blocks import CORE_TABLES, Block, BlockRow, Log, TokenTransfer, Transaction, Withdrawal
from indexer.models.chains import CORE, Chain, IndexedRange, ParkedBlock, Reorg
from indexer.models.contracts import (
    Contract,
    ContractAbi,
    DecodedCall,
    DecodedEvent,
    Lookup,
    ProxyLink,
    Redecode,
    Signature,
)
from indexer.models.tokens import BalanceChange, BalanceCorrection, Holding, Probed, Token, account_key
from indexer.models.traces import CreatedContract, InternalTransaction, Trace

__all__ = [
    "CORE",
    "CORE_TABLES",
    "BalanceChange",
    "BalanceCorrection",
    "Block",
    "BlockRow",
    "Chain",
    "Contract",
    "ContractAbi",
    "CreatedContract",
    "DecodedCall",
    "DecodedEvent",
    "Holding",
    "IndexedRange",
    "InternalTransaction",
    "Log",
    "Lookup",
    "ParkedBlock",
    "Probed",
    "ProxyLink",
    "Redecode",
    "Reorg",
    "Signature",
    "Token",
    "TokenTransfer",
    "Trace",
    "Transaction",
    "Withdrawal",
    "account_key",
]
