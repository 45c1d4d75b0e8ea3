"""Checks a block against its own hashes."""

from collections.abc import Mapping

from indexer.evm import encoding, profiles
from indexer.evm.errors import Invalid
from indexer.evm.hashes import NO_UNCLES, bloom, created_address, keccak, list_root
from indexer.evm.profiles import Profile
from indexer.evm.records import LAST_ETHEREUM_TYPE, NO_CHECKS, OP_DEPOSIT, Block, Check, Header, Transaction

_NO_LOGS = bytes(256)


class Failed(Invalid):
    def __init__(self, causes: str, option: str = "") -> None:
        hint = f". Try another node, or add {option} if this chain does not hash as Ethereum does"
        super().__init__(causes + hint * bool(option))
        self.causes = causes


def accept(block: Block, chain_id: int, waived: Check = NO_CHECKS, more: Mapping[Check, str] | None = None) -> Block:
    """Return the block ready to be stored, or raise `Failed`. A waived check still runs, and its result is kept.

    `more` holds what the caller's own checks have found.
    """
    found = {**(more or {}), **faults(block, chain_id)}
    failed = Check(sum(found))
    if failed & ~waived:
        causes = "; ".join(cause for check, cause in found.items() if check not in waived)
        raise Failed(causes, f"--unchecked {chain_id}:{','.join((failed | waived).names)}")
    block.unchecked = failed
    number_logs(block)
    return block


def faults(block: Block, chain_id: int) -> dict[Check, str]:
    profile = profiles.detect(block.header, chain_id)
    committed = block.transactions[: profiles.committed_count(block, profile)]
    found = {
        Check.HEADER: header_fault(block.header, profile),
        Check.TRANSACTIONS: _transactions_fault(block.header, committed),
        Check.RECEIPTS: _receipts_fault(block, committed),
        Check.WITHDRAWALS: _withdrawals_fault(block, profile),
    }
    if found[Check.RECEIPTS]:
        found[Check.BLOOM] = _bloom_fault(block)  # a weaker guard against lost logs
    return {check: cause for check, cause in found.items() if cause}


def header_fault(header: Header, profile: Profile) -> str | None:
    try:
        encoded = encoding.header(header, profiles.hashed_extra_data(header, profile))
    except encoding.CANNOT_ENCODE:
        return "the header lacks a field that its hash covers"
    if keccak(encoded) != header.hash:
        return "the header does not hash to the block hash"
    if header.uncles and header.uncles_hash == NO_UNCLES:
        return "the block lists uncles, and its header has none"
    return None


def _transactions_fault(header: Header, transactions: list[Transaction]) -> str | None:
    encoded = []
    for index, tx in enumerate(transactions):
        try:
            encoded.append(encoding.transaction(tx))
        except encoding.CANNOT_ENCODE:
            return f"transaction {index} (type {tx.type:#x}) is of an unknown type or lacks a field"
        if keccak(encoded[-1]) != tx.hash:
            return f"transaction {index} does not hash to its own hash"
    if list_root(encoded) != header.transactions_root:
        return "the transactions root differs from the header's"
    return None


def _receipts_fault(block: Block, transactions: list[Transaction]) -> str | None:
    def root_holds(prefer_root: bool) -> bool:
        return block.header.receipts_root == list_root(
            [
                encoding.receipt(tx, sent or bloom(logs), logs, prefer_root=prefer_root)
                for tx, sent, logs in zip(transactions, block.blooms, block.logs, strict=False)
            ]
        )

    try:
        # Some nodes send both a status and a state root; the block's fork decides which was hashed.
        if not (root_holds(False) or (any(tx.state_root for tx in transactions) and root_holds(True))):
            return "the receipts root differs from the header's"
    except encoding.CANNOT_ENCODE:
        return "a receipt lacks a field that the receipts root covers"
    spent = 0
    for index, tx in enumerate(transactions):
        if tx.gas_used != tx.cumulative_gas_used - spent:
            return f"the gas used by transaction {index} does not fit the block's running total"
        spent = tx.cumulative_gas_used
        if (tx.contract_address or not tx.recipient) and tx.type <= LAST_ETHEREUM_TYPE:
            expected = None if tx.recipient else created_address(tx.sender, tx.nonce or 0)
            if tx.contract_address != expected:
                return f"transaction {index} cannot have created the contract that its receipt names"
    return None


def _bloom_fault(block: Block) -> str | None:
    for index, (sent, logs) in enumerate(zip(block.blooms, block.logs, strict=True)):
        if sent and sent != _NO_LOGS and sent != bloom(logs):
            return f"the logs of receipt {index} do not match its bloom"
    return None


def _withdrawals_fault(block: Block, profile: Profile) -> str | None:
    root = block.header.withdrawals_root
    # The OP stack has no withdrawals, and puts a storage root in that field.
    op_stack = profile is Profile.OP_STACK or any(tx.type == OP_DEPOSIT for tx in block.transactions[:1])
    if not block.withdrawals and (root is None or op_stack):
        return None
    if list_root([encoding.withdrawal(withdrawal) for withdrawal in block.withdrawals]) != root:
        return "the withdrawals root differs from the header's"
    return None


def number_logs(block: Block) -> None:
    """Number logs by position. Where no root says which logs exist, the node's numbers stand if they rise."""
    logs = [log for logs in block.logs for log in logs]
    if Check.RECEIPTS in block.unchecked:
        sent = [log.log_index for log in logs]
        if sent == sorted(set(sent)) and all(0 <= index < 2**31 for index in sent):
            return
    for position, log in enumerate(logs):
        log.log_index = position
