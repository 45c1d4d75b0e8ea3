"""How kinds of chain differ in what they hash. A header shows its own kind."""

import enum
from contextlib import suppress

from indexer.evm import rlp
from indexer.evm.hashes import keccak
from indexer.evm.records import Block, Header

_BFT_MIX_HASH = b"ctical byzantine fault tolerance"
_OP_FEE_VAULT = bytes.fromhex("4200000000000000000000000000000000000011")
_ARBITRUM_SEQUENCER = bytes.fromhex("a4b000000000000000000073657175656e636572")
_POLYGON_CHAIN_IDS = (137, 80001, 80002)
_VANITY, _SEAL = 32, 65


class Profile(enum.StrEnum):
    ETHEREUM = "ethereum"
    QBFT = "qbft"
    IBFT2 = "ibft2"
    CLIQUE = "clique"
    OP_STACK = "op-stack"
    ARBITRUM = "arbitrum"
    POLYGON = "polygon"

    @property
    def reorg_limit(self) -> int:
        return 0 if self in (Profile.QBFT, Profile.IBFT2) else 128


def detect(header: Header, chain_id: int) -> Profile:
    if parts := _bft_parts(header):
        # IBFT 2.0 writes "no vote" as an empty string and the round in four bytes; QBFT uses a list and a scalar.
        return Profile.IBFT2 if parts[2] == rlp.EMPTY or len(parts[3]) == 5 else Profile.QBFT
    if header.miner == _OP_FEE_VAULT:
        return Profile.OP_STACK
    if header.miner == _ARBITRUM_SEQUENCER:
        return Profile.ARBITRUM
    extra_data = header.extra_data or b""
    if len(extra_data) >= _VANITY + _SEAL and header.miner == bytes(20):
        by_bor = chain_id in _POLYGON_CHAIN_IDS or rlp.string(b"bor") in extra_data[:_VANITY]
        return Profile.POLYGON if by_bor else Profile.CLIQUE
    return Profile.ETHEREUM


def _bft_parts(header: Header) -> list[bytes] | None:
    """Vanity, validators, vote, round and seals."""
    if header.mix_hash == _BFT_MIX_HASH:
        with suppress(ValueError):
            if len(parts := rlp.items(header.extra_data or b"")) == 5:
                return parts
    return None


def hashed_extra_data(header: Header, profile: Profile) -> bytes | None:
    """`extraData` as the block hash covers it: BFT chains leave out the round and the seals."""
    if header.number == 0 or not (parts := _bft_parts(header)):
        return header.extra_data
    return rlp.sequence(b"".join(parts[:3]) + (rlp.EMPTY + rlp.EMPTY_LIST if profile is Profile.QBFT else b""))


def committed_count(block: Block, profile: Profile) -> int:
    """How many transactions the roots cover: all but the state sync that Polygon's nodes append."""
    count = len(block.transactions)
    if count and profile is Profile.POLYGON:
        header, last = block.header, block.transactions[-1]
        made_up_hash = keccak(b"matic-bor-receipt-" + header.number.to_bytes(8) + header.hash)
        if last.hash == made_up_hash and last.sender == last.recipient == bytes(20) and not last.value:
            return count - 1
    return count
