"""More checks, for blocks from a source that is not the operator's own node."""

from itertools import pairwise

from indexer.evm import profiles, rlp, signatures
from indexer.evm.decoding import price_of
from indexer.evm.profiles import Profile
from indexer.evm.records import LAST_ETHEREUM_TYPE, Block, Check, Header, Transaction

_GAS_PER_BLOB = 2**17


def faults(block: Block, chain_id: int) -> dict[Check, str]:
    """What the roots alone leave open: senders, and fields that a transaction's type does not hash."""
    found = {Check.HEADER: fault} if (fault := header_fault(block.header)) else {}
    committed = profiles.committed_count(block, profiles.detect(block.header, chain_id))
    for index, tx in enumerate(block.transactions[:committed]):
        if tx.type <= LAST_ETHEREUM_TYPE and signatures.signer(tx) != tx.sender:
            return found | {Check.TRANSACTIONS: f"transaction {index} was not signed by its sender"}
        if tx.type <= LAST_ETHEREUM_TYPE and _has_strays(tx):
            return found | {Check.TRANSACTIONS: f"transaction {index} has a field that is not of its type"}
    return found


def is_plain(block: Block, chain_id: int) -> bool:
    """False if it may have rows or prices that follow from no hash, on which sources should be compared."""
    if block.unchecked or profiles.detect(block.header, chain_id) is Profile.POLYGON:
        return False
    return all(tx.type <= LAST_ETHEREUM_TYPE and _has_plain_prices(tx, block.header) for tx in block.transactions)


def header_fault(h: Header) -> str | None:
    """Absent fields are left out of the RLP, so a value could pass for another field's."""
    numbers = (h.base_fee_per_gas, h.blob_gas_used, h.excess_blob_gas)
    hashes = (h.withdrawals_root, h.parent_beacon_block_root, h.requests_hash)
    gap = any(before is None and after is not None for kind in (numbers, hashes) for before, after in pairwise(kind))
    return "the header has a field in another's place" if gap or any((n or 0) >> 248 for n in numbers) else None


def _has_plain_prices(tx: Transaction, header: Header) -> bool:
    blob_gas = len(tx.blob_hashes or b"") // 32 * _GAS_PER_BLOB
    return tx.effective_gas_price == price_of(tx, header.base_fee_per_gas) and (tx.blob_gas_used or 0) == blob_gas


def _has_strays(tx: Transaction) -> bool:
    kind = tx.type
    if kind < 2 and (tx.max_fee_per_gas, tx.max_priority_fee_per_gas) != (None, None):
        return True
    if kind != 3 and (tx.max_fee_per_blob_gas, tx.blob_hashes) != (None, None):
        return True
    if (kind != 4 and tx.authorization_list is not None) or (kind == 0 and tx.access_list is not None):
        return True
    try:  # both are copied into the RLP as they are
        for encoded in (tx.access_list, tx.authorization_list):
            if encoded not in (None, rlp.EMPTY_LIST):
                rlp.items(encoded)
    except ValueError:
        return True
    return False
