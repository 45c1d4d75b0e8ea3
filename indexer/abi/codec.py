"""Decodes ABI data into JSON values. Work and output are bounded by the data's length, wherever its offsets point."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

from indexer.abi.types import Fragment, Parameter, Type

Arguments = dict[str, Any]


class _Misfit(Exception):
    pass


def clean_text(data: bytes) -> str:
    """Text that any column takes: invalid UTF-8 and NUL become U+FFFD."""
    return data.decode(errors="replace").replace("\0", "\ufffd")


class _Reader:
    def __init__(self, data: bytes, budget: int) -> None:
        self.data, self.budget = data, budget

    def take(self, at: int, size: int = 32) -> bytes:
        self.budget -= size
        if self.budget < 0 or at + size > len(self.data):
            raise _Misfit
        return self.data[at : at + size]

    def number(self, at: int) -> int:
        return int.from_bytes(self.take(at))

    def sequence(self, types: Iterable[Type], start: int) -> list[Any]:
        values, at = [], start
        for type in types:
            values.append(self.value(type, start + self.number(at) if type.dynamic else at))
            at += type.head_size
        return values

    def named(self, parameters: Sequence[Parameter], start: int) -> Arguments:
        values = self.sequence([parameter.type for parameter in parameters], start)
        return {parameter.name: value for parameter, value in zip(parameters, values, strict=True)}

    def value(self, type: Type, at: int) -> Any:
        if type.kind == "tuple":
            return self.named(type.members, at)
        if type.kind == "array":
            count, start = (type.size, at) if type.size else (self.number(at), at + 32)
            if count > self.budget // 32:
                raise _Misfit
            return self.sequence(repeat(type.members[0].type, count), start)
        if type.dynamic:
            size = self.number(at)
            padded = self.take(at + 32, size + -size % 32)
            if any(padded[size:]):
                raise _Misfit
            return clean_text(padded[:size]) if type.kind == "string" else "0x" + padded[:size].hex()
        return _scalar(type, self.take(at))


def _scalar(type: Type, word: bytes) -> Any:
    if type.kind == "word":
        if any(word[type.size // 8 :]):
            raise _Misfit
        return "0x" + word[: type.size // 8].hex()
    signed = type.kind in ("int", "fixed")
    number = int.from_bytes(word, signed=signed)
    if number >> (type.size - signed) not in (0, -1):
        raise _Misfit
    if type.kind == "address":
        return "0x" + word[12:].hex()
    if type.scale:
        whole, part = divmod(abs(number), 10**type.scale)
        return f"{'-' * (number < 0)}{whole}.{part:0{type.scale}}"
    return bool(number) if type.kind == "bool" else str(number)


def decode(parameters: Sequence[Parameter], data: bytes, *, exact: bool) -> Arguments | None:
    """None if the data does not fit. Unless `exact`, bytes may be left over, and some read twice."""
    reader = _Reader(data, len(data) if exact else 2 * len(data))
    try:
        arguments = reader.named(parameters, 0)
    except _Misfit:
        return None
    return None if exact and reader.budget else arguments


def decode_event(event: Fragment, topics: Sequence[bytes], data: bytes, *, exact: bool) -> Arguments | None:
    """`topics` leaves out the selector. An indexed string, array or tuple is given as its hash, all that a log has."""
    indexed = [parameter for parameter in event.inputs if parameter.indexed]
    if len(indexed) != len(topics):
        return None
    if (arguments := decode([p for p in event.inputs if not p.indexed], data, exact=exact)) is None:
        return None
    try:
        for parameter, topic in zip(indexed, topics, strict=True):
            hashed = parameter.type.hashed_in_topics
            arguments[parameter.name] = "0x" + topic.hex() if hashed else _scalar(parameter.type, topic)
    except _Misfit:
        return None
    return {parameter.name: arguments[parameter.name] for parameter in event.inputs}
