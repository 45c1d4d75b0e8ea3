"""Snapshots and pages as JSON, written and read a piece at a time so that their size does not matter."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import starmap
from operator import itemgetter
from typing import Any

import msgspec

from sync.errors import Refused
from sync.records import Document, Json, Part
from xchain.core import shapes
from xchain.core.errors import one_line

MAX_ROW_BYTES = 64 * 2**20
PIECE_BYTES = 2**19
MAX_VALUES = 2**22  # in an event, or in a reply that is not streamed
_MAX_ROW_TOKENS = 2**20  # strings, brackets and commas
_MAX_SPACES = 2**16
_MAX_FIELD_BYTES = 2**18  # of all that is not rows: the fields, and the names of the tables
_SECTIONS = ("tables", "updated_rows", "edited_rows")
_SPACE = re.compile(rb"[ \t\r\n]*")
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|["{}\[\],]', re.DOTALL)  # a lone quote starts an unfinished string

encode = msgspec.json.Encoder().encode


@lru_cache(maxsize=1024)
def row_type(columns: tuple[str, ...]) -> type[msgspec.Struct]:
    """Encodes a row as an object, several times faster than a dict."""
    names = {f"c{at}": column for at, column in enumerate(columns)}
    return msgspec.defstruct("Row", list(names), rename=names, gc=False)


def write(document: Document) -> Iterator[bytes]:
    """Parts must come in the order of the sections. A section named `rows` is a bare list."""
    parts = (part for part in document.parts if part.rows)
    part = next(parts, None)
    yield encode(document.fields)[:-1]
    for section in document.sections:
        bare, table = section == "rows", None
        yield b",%s:%s" % (encode(section), b"[" if bare else b"{")
        while part and part.section == section:
            if part.table == table:
                yield b","
            elif not bare:
                yield (b"" if table is None else b"],") + encode(part.table) + b":["
            yield encode(list(starmap(row_type(part.columns), part.rows)))[1:-1]
            table, part = part.table, next(parts, None)
        yield b"]" if bare else b"}" if table is None else b"]}"
    yield b"}"


def to_part(section: str, table: str, objects: Any) -> Part:
    try:
        columns = tuple(objects[0].keys())
        rows = list(map(itemgetter(*columns), objects))
        if set(map(len, objects)) == {len(columns)}:
            return Part(section, table, columns, rows if len(columns) > 1 else [(value,) for value in rows])
    except (AttributeError, LookupError, TypeError):
        pass
    raise Refused(f"the rows of {one_line(table, 64)} are not a list of objects with the same keys")


def decode(data: bytes | str, what: str) -> Any:
    data = data.encode() if isinstance(data, str) else data
    if shapes.has_more_values(data, MAX_VALUES):
        raise Refused(f"{what} has more than {MAX_VALUES} values")
    try:
        value = msgspec.json.decode(data)
        # Rows are seldom nested at all, and counting is much quicker than looking.
        if isinstance(value, dict | list) and (data.find(b"[", 1) > 0 or data.count(b"{") > len(value)):
            shapes.check_depth(value.values() if isinstance(value, dict) else value)
    except (ValueError, RecursionError) as error:
        raise Refused(f"{what} is not valid JSON: {one_line(error)}") from None
    return value


def read(fetch: Callable[[int], bytes]) -> Document:
    """`fields` holds those before the first section at once, and the rest when the parts have been read."""
    reader = _Reader(fetch)
    parts = reader.document()
    next(parts, None)
    return Document(reader.fields, (part for part in parts if part))


class _Reader:
    def __init__(self, fetch: Callable[[int], bytes]) -> None:
        self._fetch, self._buffer, self._at = fetch, b"", 0
        self._field_bytes = 0
        self.fields: Json = {}

    def document(self) -> Iterator[Part | None]:
        for key in self._keys():
            if key == "rows":
                yield None
                yield from self._rows("tables", str(self.fields.get("table", "")))
            elif key in _SECTIONS:
                yield None
                for table in self._keys():
                    yield from self._rows(key, table)
            else:
                self.fields[key] = self._value(b",}")
        if self._peek(required=False):
            raise Refused("the reply goes on after its JSON document")

    def _keys(self) -> Iterator[str]:
        self._expect(b"{")
        seen: set[str] = set()
        while self._peek() != b"}":
            if seen:
                self._expect(b",")
            key = self._value(b"")
            if not isinstance(key, str) or key in seen:
                raise Refused(f"the reply has a bad or repeated key, {one_line(key, 64)}")
            seen.add(key)
            self._expect(b":")
            yield key
        self._at += 1

    def _rows(self, section: str, table: str) -> Iterator[Part]:
        self._expect(b"[")
        more = self._peek() != b"]"
        while more:
            yield to_part(section, table, self._some_rows(table))
            if more := self._peek() != b"]":
                self._expect(b",")
        self._at += 1

    def _some_rows(self, table: str) -> Any:
        if len(self._buffer) - self._at < PIECE_BYTES // 2:
            self._fill(required=False)
        while True:
            # A guess may fall inside a string, but then it cannot parse.
            end = self._buffer.find(b"}]", self._at) + 1 or self._buffer.rfind(b"},", self._at) + 1
            if end:
                try:
                    return self._take_rows(end, table)
                except Refused:
                    pass
            if end := self._scan(b"]", last_comma=True):
                return self._take_rows(end, table)
            if len(self._buffer) - self._at > MAX_ROW_BYTES:
                raise Refused(f"a row of {one_line(table, 64)} is larger than {MAX_ROW_BYTES >> 20} MiB")
            self._fill()

    def _take_rows(self, end: int, table: str) -> Any:
        rows = decode(b"[%s]" % self._buffer[self._at : end], f"the table {one_line(table, 64)}")
        if not rows:
            raise Refused(f"the table {one_line(table, 64)} has a comma without a row")
        self._at = end
        return rows

    def _value(self, closers: bytes) -> Any:
        """Up to one of `closers`; without any, one string."""
        self._peek()
        room = _MAX_FIELD_BYTES - self._field_bytes
        while not (end := self._scan(closers)) and len(self._buffer) - self._at <= room:
            self._fill()
        if not end or end - self._at > room:
            raise Refused(f"the reply has more than {_MAX_FIELD_BYTES >> 10} KiB of fields and table names")
        self._field_bytes += end - self._at
        value, self._at = decode(self._buffer[self._at : end], "the reply"), end
        return value

    def _scan(self, closers: bytes, *, last_comma: bool = False) -> int:
        """Where the values that start here end; 0 if the buffer ends first."""
        depth = comma = 0
        for count, token in enumerate(_TOKEN.finditer(self._buffer, self._at)):
            if count > _MAX_ROW_TOKENS:
                if comma and last_comma:
                    break
                raise Refused(f"the reply has a row of more than {_MAX_ROW_TOKENS} strings, brackets and commas")
            start, end = token.span()
            kind = self._buffer[start]
            if not closers and (end - start > 1 or kind != ord('"')):
                return end
            if kind == ord('"'):
                if end - start == 1:
                    break
            elif depth <= 0 and kind in closers:
                return start
            elif kind == ord(","):
                comma = comma if depth else start
            else:
                depth += 1 if kind in b"{[" else -1
        return comma if last_comma else 0

    def _expect(self, symbol: bytes) -> None:
        if (found := self._peek()) != symbol:
            raise Refused(f"the reply is not a snapshot: found {found!r} where {symbol!r} belongs")
        self._at += 1

    def _peek(self, *, required: bool = True) -> bytes:
        while (end := _SPACE.match(self._buffer, self._at).end()) == len(self._buffer):  # type: ignore[union-attr]
            if end - self._at > _MAX_SPACES:
                raise Refused("the reply expands to a long run of spaces")
            if not self._fill(required=required):
                return b""
        self._at = end
        return self._buffer[end : end + 1]

    def _fill(self, *, required: bool = True) -> bool:
        rest = self._buffer[self._at :]
        piece = self._fetch(max(PIECE_BYTES, min(len(rest), MAX_ROW_BYTES // 4)))  # growing keeps rescans few
        if required and not piece:
            raise Refused("the reply is cut short")
        self._buffer, self._at = rest + piece, 0
        return bool(piece)
