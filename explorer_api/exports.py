"""A whole list, a page at a time, as CSV, JSON Lines or Parquet."""

import csv
import io
from collections.abc import Callable, Iterable
from typing import IO, Any

from explorer_api.parameters import MAX_LIMIT, Parameters
from explorer_api.presenters import Json, encode
from indexer import store
from indexer.models import Chain
from xchain.core.errors import XchainError

CONTENT_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # the last four are full-width
_ROW_GROUP_BYTES = 12 * 2**20


class Orphaned(XchainError):
    """Rows that have been sent are no longer in the index."""


class Pager:
    """Follows a list's cursors. Each page may be read in a state of its own."""

    def __init__(self, answer: Callable[..., Json], takes: type[Parameters], arguments: Json, most: int | None) -> None:
        self._answer, self._arguments, self._left = answer, arguments, most
        self._cursor = takes().fields.get("cursor")
        self._top: tuple[int, bytes | None] = (-1, None)  # the highest block that a row came from
        self.done = False
        self.coverage: Json | None = None  # as of the first page, since an index only fills up

    def read(self, chain: Chain) -> list[Json]:
        if self._top[1] != store.hash_at(chain, self._top[0]):
            raise Orphaned(f"{chain} block {self._top[0]} was replaced during the export")
        body = self._answer(chain, **self._arguments | {"limit": min(self._left or MAX_LIMIT, MAX_LIMIT)})
        rows: list[Json] = body["results"]
        self.coverage = self.coverage or body.get("coverage")
        self._left = self._left and self._left - len(rows)
        self.done = body.get("next") is None or self._left == 0
        if self._cursor and not self.done:
            self._arguments = self._arguments | {"cursor": self._cursor.run_validation(str(body["next"]))}
        top = max([self._top[0], *(row.get("block_number") or row.get("number") or -1 for row in rows)])
        self._top = top, store.hash_at(chain, top)
        return rows


def columns(page: Json) -> Json:
    """The shape of each, from that of a list's page."""
    return page["properties"]["results"]["items"]["properties"]  # type: ignore[no-any-return]


def text(kind: str, names: Iterable[str], rows: list[Json], *, first: bool) -> bytes:
    if kind == "jsonl":
        return b"".join([encode(row) + b"\n" for row in rows])
    table = csv.writer(written := io.StringIO())
    if first:
        table.writerow(names)
    table.writerows([_cell(row.get(name)) for name in names] for row in rows)
    return written.getvalue().encode(errors="replace")


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run it as a formula. The quote mark says that it is text.
        return (
            f"'{value}" if value.startswith(("\t", "\r", "\n")) or value.lstrip().startswith(_FORMULA_STARTS) else value
        )
    return encode(value).decode() if isinstance(value, bool | list | dict) else value


def write_parquet(file: IO[bytes], shapes: Json, pages: Iterable[list[Json]]) -> None:
    """Amounts are strings, since no Parquet type holds 256 bits. Objects are JSON text."""
    try:
        import pyarrow as arrow
        from pyarrow import parquet
    except ImportError:
        raise XchainError("Parquet needs pyarrow: pip install pyarrow") from None

    plain = {"string": arrow.string(), "integer": arrow.int64(), "number": arrow.float64(), "boolean": arrow.bool_()}

    def type_of(shape: Json) -> Any:
        shape = shape["anyOf"][0] if "anyOf" in shape else shape
        if shape["type"] == "array" and shape["items"].get("type") in plain:
            return arrow.list_(plain[shape["items"]["type"]])
        return plain.get(shape["type"])

    types = {name: type_of(shape) for name, shape in shapes.items()}
    schema = arrow.schema({name: arrow.string() if kind is None else kind for name, kind in types.items()})
    nested, group = [name for name, kind in types.items() if kind is None], []
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for rows in pages:
            flat = [row | {name: encode(row[name]) for name in nested if row.get(name) is not None} for row in rows]
            try:
                group.append(arrow.RecordBatch.from_pylist(flat, schema))
            except OverflowError:
                raise XchainError("a number does not fit Parquet's 64 bits; export CSV or JSON Lines") from None
            if sum(batch.nbytes for batch in group) >= _ROW_GROUP_BYTES:
                writer.write_table(arrow.Table.from_batches(group))
                group = []
        writer.write_table(arrow.Table.from_batches(group, schema))
