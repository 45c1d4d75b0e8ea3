"""The numbers by which a decoded event or call is found: one for its name, and one for each argument's value."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any


def term(address: bytes, path: str, value: str) -> int:
    """The name's path is empty. Terms can collide, so a row that is found by one must still be compared."""
    text = f"{path}={value}".encode(errors="replace")
    return int.from_bytes(blake2b(address + text, digest_size=8).digest(), signed=True)


def terms(address: bytes, name: str, arguments: Any) -> set[int]:
    return {term(address, "", name), *(term(address, path[1:], value) for path, value in _leaves("", arguments))}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list | tuple):
        for step, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{step}", member)
    else:
        yield path, str(value).lower() if isinstance(value, bool) else str(value)
