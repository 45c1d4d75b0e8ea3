"""Bounds on foreign JSON besides its size. Parsed, `[],` takes twenty times its three bytes."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

MAX_DEPTH = 64  # of JSON that is stored and served again
_UNCOUNTED = bytes(set(range(256)) - set(b'",[{'))
_STEP = 2**20
_NESTING = frozenset((dict, list))


def has_more_values(text: bytes | bytearray, most: int) -> bool:
    """Without parsing: it counts the commas and opening brackets outside strings."""
    if len(text) <= 2 * most:  # each has a value or a closing bracket of its own
        return False
    if b"\\" in text:
        text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    if len(marks := text.translate(None, _UNCOUNTED)) <= most:
        return False
    count = quotes = 0
    for at in range(0, len(marks), _STEP):
        between = marks[at : at + _STEP].split(b'"')
        count += sum(map(len, between[quotes % 2 :: 2]))
        quotes += len(between) - 1
        if count > most:
            return True
    return False


def check_depth(values: Iterable[Any]) -> None:
    """Takes the members of a list or object, and raises ValueError."""
    for _ in range(MAX_DEPTH):
        if not (nested := [value for value in values if type(value) in _NESTING]):
            return
        values = chain.from_iterable(value.values() if type(value) is dict else value for value in nested)
    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")


def check_servable(value: dict[str, Any] | list[Any]) -> None:
    """Raises ValueError for what Python's parser takes, and no reply could hold."""
    check_depth(value.values() if isinstance(value, dict) else value)
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        raise ValueError("it holds NaN, an infinite number or half a Unicode character") from None
