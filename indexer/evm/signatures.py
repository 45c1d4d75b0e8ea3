"""Signs transactions, and recovers who signed one."""

from coincurve import PrivateKey, PublicKey

from indexer.evm import encoding
from indexer.evm.hashes import keccak
from indexer.evm.records import Transaction


def address_of(key: PublicKey) -> bytes:
    return keccak(key.format(compressed=False)[1:])[12:]


def _v_offset(tx: Transaction) -> int:
    if tx.type:
        return 0
    return 27 if tx.chain_id is None else 35 + 2 * tx.chain_id


def sign(tx: Transaction, key: PrivateKey) -> None:
    """Fill in the signature and the hash."""
    signature = key.sign_recoverable(encoding.signed_part(tx), hasher=keccak)
    tx.r, tx.s, tx.v = signature[:32].lstrip(b"\0"), signature[32:64].lstrip(b"\0"), signature[64] + _v_offset(tx)
    tx.hash = keccak(encoding.transaction(tx))


def signer(tx: Transaction) -> bytes | None:
    """The signer of a transaction of one of Ethereum's types, or None if no key can have made its signature."""
    if not tx.r or not tx.s or tx.v is None:
        return None
    try:
        signature = tx.r.rjust(32, b"\0") + tx.s.rjust(32, b"\0") + bytes([tx.v - _v_offset(tx)])
        return address_of(PublicKey.from_signature_and_message(signature, encoding.signed_part(tx), hasher=keccak))
    except encoding.CANNOT_ENCODE:
        return None
