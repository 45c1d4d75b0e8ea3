"""The Merkle tree of the transparency log. It hashes hex text, and pairs a last odd node with itself."""

import hashlib
from collections.abc import Iterable, Sequence


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def leaf(hashes: Iterable[str | None]) -> str:
    return _hash("".join(value or "" for value in hashes))


def _parents(level: Sequence[str]) -> list[str]:
    return [_hash(level[at] + level[min(at + 1, len(level) - 1)]) for at in range(0, len(level), 2)]


def root(level: Sequence[str]) -> str:
    while len(level) > 1:
        level = _parents(level)
    return level[0]


def proof(level: Sequence[str], at: int) -> list[dict[str, str]]:
    steps = []
    while len(level) > 1:
        steps.append({"hash": level[min(at ^ 1, len(level) - 1)], "position": "left" if at % 2 else "right"})
        level, at = _parents(level), at // 2
    return steps
