"""The primary key of big tables: 8 bits of chain ordinal, 32 of block number, 23 of position in the block."""

POSITION_BITS = 23
CHAIN_SHIFT = 32 + POSITION_BITS
MAX_CHAINS = 256
MAX_BLOCK = (1 << 32) - 1
MAX_POSITION = (1 << POSITION_BITS) - 1


def pack(ordinal: int, block: int, position: int = 0) -> int:
    return ordinal << CHAIN_SHIFT | block << POSITION_BITS | position


def bounds(ordinal: int, first: int = 0, last: int = MAX_BLOCK) -> tuple[int, int]:
    """The lowest and highest key that rows of these blocks can have."""
    return pack(ordinal, first), pack(ordinal, last, MAX_POSITION)


def block_of(key: int) -> int:
    return key >> POSITION_BITS & MAX_BLOCK


def position_of(key: int) -> int:
    return key & MAX_POSITION
