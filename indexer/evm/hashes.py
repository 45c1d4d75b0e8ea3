"""Keccak, and what Ethereum builds from it: trie roots, blooms and contract addresses."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from sha3 import keccak_256

from indexer.evm import rlp
from indexer.evm.records import Log

# A trie node without its values: (encoded path, value's index), (encoded path, child), or 16 children or None.
_Shape = Any


def keccak(data: bytes) -> bytes:
    return keccak_256(data).digest()  # type: ignore[no-any-return]


def selector(signature: str) -> bytes:
    return keccak(signature.encode())[:4]


EMPTY_ROOT = keccak(rlp.EMPTY)
NO_UNCLES = keccak(rlp.EMPTY_LIST)


def list_root(values: Sequence[bytes]) -> bytes:
    """The root of the Merkle Patricia trie that maps each index to its value."""
    return keccak(_node(_shape_for(len(values)), values)) if values else EMPTY_ROOT


@lru_cache(512)
def _shape_for(count: int) -> _Shape:
    return _shape(sorted((rlp.integer(index).hex(), index) for index in range(count)))


def _shape(entries: list[tuple[str, int]]) -> _Shape:
    (first, index), (last, _) = entries[0], entries[-1]
    if len(entries) == 1:
        return _path(first, leaf=True), index
    if shared := next(at for at, digit in enumerate(first) if digit != last[at]):
        return _path(first[:shared], leaf=False), _shape([(key[shared:], index) for key, index in entries])
    children: list[_Shape] = [None] * 16
    for digit, group in groupby(entries, key=lambda entry: entry[0][0]):
        children[int(digit, 16)] = _shape([(key[1:], index) for key, index in group])
    return children


@lru_cache(1024)
def _path(nibbles: str, leaf: bool) -> bytes:
    flags = ("3" if leaf else "1") if len(nibbles) % 2 else ("20" if leaf else "00")
    return rlp.string(bytes.fromhex(flags + nibbles))


def _node(shape: _Shape, values: Sequence[bytes]) -> bytes:
    if type(shape) is list:
        return rlp.sequence(b"".join([_reference(c, values) if c else rlp.EMPTY for c in shape]) + rlp.EMPTY)
    path, below = shape
    return rlp.sequence(path + (rlp.string(values[below]) if type(below) is int else _reference(below, values)))


def _reference(shape: _Shape, values: Sequence[bytes]) -> bytes:
    node = _node(shape, values)
    return node if len(node) < 32 else b"\xa0" + keccak_256(node).digest()


@lru_cache(1 << 14)
def _bloom_bits(item: bytes) -> int:
    digest = int.from_bytes(keccak(item)[:6])
    return 1 << (digest & 2047) | 1 << (digest >> 16 & 2047) | 1 << (digest >> 32 & 2047)


def bloom(logs: Iterable[Log]) -> bytes:
    bits = 0
    for log in logs:
        bits |= _bloom_bits(log.address)
        for topic in log.topics:
            bits |= _bloom_bits(topic)
    return bits.to_bytes(256)


def created_address(sender: bytes, nonce: int) -> bytes:
    return keccak(rlp.sequence(rlp.string(sender) + rlp.integer(nonce)))[12:]
