"""Values between their form on the wire and in SQL."""

import base64
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sync import documents
from sync.errors import Misfit, Refused
from sync.mariadb.catalog import Table
from sync.mariadb.session import quote
from sync.records import MAX_HEIGHT, Part
from xchain.core.errors import one_line

_STATEMENT_BYTES = 2**20
TO_WIRE: dict[str, Callable[[Any], Any]] = {
    "binary": lambda value: {"__xbin__": base64.b64encode(value).decode()},
    "set": lambda value: value.split(",") if value else [],
    "bit": any,
}


def statements(
    escape: Callable[[Any], bytes], table: Table, part: Part, verb: str, omit: Collection[str], upsert: bool
) -> Iterator[bytes]:
    names, slots, columns = [], [], []
    for name, values in zip(part.columns, zip(*part.rows, strict=True), strict=False):
        if name not in table:
            raise Misfit(f"the replica's {part.table} has no column {one_line(name, 64)}")
        if not (table[name].generated or name in omit):
            try:
                slot, literals = _literals(escape, table[name].kind, values)
            except (TypeError, ValueError, KeyError, OverflowError):
                raise Misfit(f"{part.table}.{name} holds a value that is not of its type") from None
            # MariaDB would make one up for a null, and a huge one uses up its counter, even if that is rolled back.
            if table[name].automatic and part.section and (None in values or max(values) >= MAX_HEIGHT):
                raise Refused(f"{part.table}.{name} holds an id that is null, or not below 2^53")
            names.append(quote(name))
            slots.append(slot)
            columns.append(literals)
    if part.rows and not names:
        raise Refused(f"the rows of {part.table} have no values")
    rows = list(map((b"(%s)" % b",".join(slots)).__mod__, zip(*columns, strict=True)))
    head = f"{verb} INTO {quote(part.table)} ({','.join(names)}) VALUES ".encode()
    tail = f" ON DUPLICATE KEY UPDATE {','.join(f'{name}=VALUES({name})' for name in names)}".encode() * upsert
    for batch in _batches(rows):
        yield head + b",".join(batch) + tail


def _batches(rows: list[bytes]) -> Iterator[list[bytes]]:
    if len(rows) > 1 and sum(map(len, rows)) > _STATEMENT_BYTES:
        yield from _batches(rows[: len(rows) // 2])
        yield from _batches(rows[len(rows) // 2 :])
    elif rows:
        yield rows


def _literals(escape: Callable[[Any], bytes], kind: str, values: Sequence[Any]) -> tuple[bytes, Sequence[Any]]:
    """A format and its arguments, a column at a time. MariaDB would convert a value of a wrong type unasked."""
    types = set(map(type, values))
    nulls = type(None) in types
    types.discard(type(None))
    if kind == "int" and types <= {int}:
        return (b"%s", [b"NULL" if v is None else b"%d" % v for v in values]) if nulls else (b"%d", values)
    if kind in ("text", "time", "json") and types <= {str}:
        return b"%s", [b"NULL" if v is None else escape(v) for v in values] if nulls else list(map(escape, values))
    return b"%s", [b"NULL" if value is None else _literal(escape, kind, value) for value in values]


def _literal(escape: Callable[[Any], bytes], kind: str, value: Any) -> bytes:
    match kind, value:
        case "binary", {"__xbin__": str(text), **rest} if not rest:
            return b"_binary" + escape(base64.b64decode(text, validate=True))
        case "float", int() | float():
            return b"%a" % float(value)
        case "bit", bool():
            return b"%d" % value
        case "set", list():
            return escape(",".join(value))
        case "json", _:  # xchain-sync sends the parsed value
            return escape(value if isinstance(value, str) else documents.encode(value))
    raise TypeError
