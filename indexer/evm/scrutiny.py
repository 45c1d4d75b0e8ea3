"""More checks, for blocks from a source that is not the operator's own node."""

from collections.abc import Iterator
from itertools import pairwise

from indexer.evm import profiles, rlp, signatures
from indexer.evm.profiles import Profile
from indexer.evm.records import LAST_ETHEREUM_TYPE, Block, Check, Header, Transaction

_GAS_PER_BLOB = 2**17


def faults(block: Block, chain_id: int) -> dict[Check, str]:
    """What the roots alone leave open: senders, prices, and fields that a transaction's type does not hash."""
    profile, found = profiles.detect(block.header, chain_id), {}
    if fault := header_fault(block.header):
        found[Check.HEADER] = fault
    for index, tx in enumerate(block.transactions[: profiles.committed_count(block, profile)]):
        if tx.type <= LAST_ETHEREUM_TYPE:
            for check, cause in _transaction_faults(tx, block.header, profile):
                found.setdefault(check, f"transaction {index} {cause}")
    return found


def header_fault(h: Header) -> str | None:
    """Absent fields are left out of the RLP, so a value could pass for another field's."""
    numbers = (h.base_fee_per_gas, h.blob_gas_used, h.excess_blob_gas)
    hashes = (h.withdrawals_root, h.parent_beacon_block_root, h.requests_hash)
    gap = any(before is None and after is not None for kind in (numbers, hashes) for before, after in pairwise(kind))
    return "the header has a field in another's place" if gap or any((n or 0) >> 248 for n in numbers) else None


def _transaction_faults(tx: Transaction, header: Header, profile: Profile) -> Iterator[tuple[Check, str]]:
    if signatures.signer(tx) != tx.sender:
        yield Check.TRANSACTIONS, "was not signed by its sender"
    if _has_strays(tx):
        yield Check.TRANSACTIONS, "has a field that is not of its type"
    price = tx.gas_price
    if tx.max_fee_per_gas is not None and header.base_fee_per_gas is not None:
        price = min(tx.max_fee_per_gas, header.base_fee_per_gas + (tx.max_priority_fee_per_gas or 0))
    if profile is not Profile.ARBITRUM and (
        tx.effective_gas_price != price or tx.gas_price not in (price, tx.max_fee_per_gas, None)
    ):
        yield Check.RECEIPTS, "has a gas price that does not follow from its fees"
    blob_gas = len(tx.blob_hashes or b"") // 32 * _GAS_PER_BLOB
    if profile is not Profile.OP_STACK and (
        tx.blob_gas_used not in (None, blob_gas) or (tx.type != 3 and tx.blob_gas_price is not None)
    ):
        yield Check.RECEIPTS, "has blob gas that does not follow from its blobs"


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
