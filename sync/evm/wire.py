"""Pages on the wire: MessagePack in one zstd frame. docs/evm-protocol.md describes them."""

import hashlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import zstandard
from msgspec import Meta

from indexer.abi import files
from indexer.evm import traces
from indexer.evm.records import Block, Header, Log, Transaction, Withdrawal
from indexer.evm.traces import Frame
from sync.errors import Refused
from xchain.core import keys, shapes
from xchain.core.errors import one_line

VERSION = 1
MAX_PAGE_BYTES = 256 * 2**20  # after decompression
MAX_PAGE_ROWS = 5000
MAX_RECORDS = 2**20  # transactions, logs, withdrawals, frames and values of `extra` in a page
_UNCOUNTED_BYTES = 8 * 2**20  # a page this small has too few to matter


Address = Annotated[bytes, Meta(min_length=20, max_length=20)]
Hash = Annotated[bytes, Meta(min_length=32, max_length=32)]
Small = Annotated[int, Meta(ge=0)]
Uint = Small | Hash  # past 2**63 - 1, 32 bytes, big-endian
Number = Annotated[int, Meta(ge=0, le=keys.MAX_BLOCK)]
Scalar = Annotated[bytes, Meta(max_length=32)]
Text = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00]*\Z")]
U: TypeAlias = Uint | None
H: TypeAlias = Hash | None
A: TypeAlias = Address | None
B: TypeAlias = bytes | None
_Byte = Annotated[int, Meta(ge=0, le=255)]
_Standard = Literal[20, 721, 1155]

# fmt: off
# The fields of the records in indexer.evm.records, in order, with `extra` as JSON text.
# Lengths matter: RLP is built from these without more checks, so a byte moved to the next field would hash the same.
HeaderRow = tuple[
    Number, Hash, Hash, H, A, H, H, H, B, U, U, U, Uint, B, H, B,
    U, H, U, U, H, H,
    U, U, bytes, str | None,
]
TransactionRow = tuple[
    Hash, _Byte, Address, A, U, U, U, U, B, U, Scalar | None, Scalar | None,
    bool | None, Uint, Uint, U, A, H,
    U, B, U, U, U, B, U, U, B, str | None,
]
LogRow = tuple[Small, Small, Address, bytes, H, H, H, H]
WithdrawalRow = tuple[Uint, Uint, Address, Uint]
BlockRow = tuple[Small, HeaderRow, list[TransactionRow], list[LogRow], list[WithdrawalRow]]
FrameRow = tuple[
    Annotated[int, Meta(ge=0, le=traces.MAX_DEPTH)], Annotated[int, Meta(ge=0, lt=len(traces.KINDS))], A, A,
    Scalar | None, Small | None, Small | None, bytes, bytes, Text | None, bool,
]
TracesRow: TypeAlias = list[Annotated[list[FrameRow], Meta(min_length=1)]] | None

TokenRow = tuple[Address, Number | None, _Standard | None, bool, bool, Text | None, Text | None, _Byte | None, U]
ContractRow = tuple[Address, Number | None, bool]
LinkRow = tuple[Address, Address, Literal["eip1167", "eip1967", "beacon"], Number]
AbiRow = tuple[
    Address, Annotated[int, Meta(ge=1, lt=2**31)], Text, Literal["verification", "sourcify", "public"], bool,
    Annotated[str, Meta(max_length=files.MAX_ABI_BYTES)], Annotated[int, Meta(ge=0, lt=2**33)],
]
SignatureRow = tuple[
    Literal[4, 32], Annotated[str, Meta(max_length=files.MAX_SIGNATURE)],
    Annotated[str, Meta(pattern=r"^[\w -]{0,16}\Z")],
]
CorrectionRow = tuple[Number, _Standard, Address, U, Address, Uint]
# fmt: on


class Page(msgspec.Struct):
    """For blocks, headers and traces, `rows` has one entry a block, from `first` on."""

    version: int
    chain_id: str
    first: int | None
    next: int | str | None  # where the next page starts
    top: Hash | None  # the hash of the last block that it is about
    rows: Annotated[list[msgspec.Raw], Meta(max_length=MAX_PAGE_ROWS)]


encode = msgspec.msgpack.Encoder().encode


def pack(page: Page) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(encode(page))


def unpack(data: bytes, chain_id: int) -> Page:
    try:
        with zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data)) as reader:
            plain = bytearray()
            while len(plain) <= MAX_PAGE_BYTES and (piece := reader.read(2**20)):
                plain += piece
    except zstandard.ZstdError as error:
        raise Refused(f"its page is not zstd: {one_line(error)}") from None
    if len(plain) > MAX_PAGE_BYTES:
        raise Refused(f"its page expands to more than {MAX_PAGE_BYTES >> 20} MiB")
    if (version := read(plain, _Versioned).version) != VERSION:
        raise Refused(f"its pages are of version {version}, and this release reads {VERSION}")
    page: Page = read(plain, Page)
    if page.chain_id != str(chain_id):
        raise Refused(f"its page is of chain {one_line(page.chain_id, 80)}")
    if len(plain) > _UNCOUNTED_BYTES and page.first is not None:  # notes hold no lists
        counts = accumulate(count for row in page.rows for count in _counts(row, 0))
        if any(count > MAX_RECORDS for count in counts):
            raise Refused(f"its page has more than {MAX_RECORDS} records")
    return page


_Members = Annotated[list[msgspec.Raw], Meta(max_length=MAX_RECORDS)]
# The bytes with which MessagePack starts each.
_ARRAY, _TEXT = {*range(0x90, 0xA0), 0xDC, 0xDD}, {*range(0xA0, 0xC0), 0xD9, 0xDA, 0xDB}


def _counts(raw: msgspec.Raw, depth: int) -> Iterator[int]:
    """Without building the records, which can take twenty times their size. They lie two arrays down in a row."""
    if (kind := memoryview(raw)[0]) in _TEXT:
        yield sum(map(read(raw, str).count, ",[{"))
    elif kind in _ARRAY and depth <= 2:
        value = read(raw, _Members)
        yield len(value) if depth < 2 else 0
        for member in value if depth < 2 else value[-1:]:  # `extra` comes last
            yield from _counts(member, depth + 1)


class _Versioned(msgspec.Struct):
    version: int


_decoders: dict[Any, Any] = {}


def read(data: Any, kind: Any) -> Any:
    decoder = _decoders.get(id(kind)) or _decoders.setdefault(id(kind), msgspec.msgpack.Decoder(kind))
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Refused(f"its page is malformed: {one_line(error, 150)}") from None


def uint(value: Any) -> Any:
    return int.from_bytes(value) if type(value) is bytes else value


def _places(row: Any) -> list[int]:
    return [at for at, kind in enumerate(row.__args__) if kind in (Uint, U)]


_UINTS = {Header: _places(HeaderRow), Transaction: _places(TransactionRow), Withdrawal: _places(WithdrawalRow)}


def _records(record: Any, rows: Sequence[Sequence[Any]]) -> list[Any]:
    columns = list(zip(*rows, strict=True))
    for at in _UINTS[record] if rows else ():
        if bytes in map(type, columns[at]):
            columns[at] = tuple(map(uint, columns[at]))
    return list(map(record, *columns)) if rows else []


def _extra(text: Any) -> dict[str, Any]:
    try:
        if not isinstance(value := json.loads(text), dict):
            raise ValueError("it is not a JSON object")
        shapes.check_servable(value)
    except (ValueError, RecursionError) as error:
        raise Refused(f"its page has a malformed `extra`: {one_line(error, 100)}") from None
    return value


def to_header(row: Sequence[Any]) -> Header:
    header: Header = _records(Header, [row])[0]
    header.extra = None if header.extra is None else _extra(header.extra)
    return header


def to_block(raw: msgspec.Raw) -> tuple[Block, bool]:
    """The block, not yet checked, and whether the source says that it had to waive a check for it."""
    waived, header, transaction_rows, log_rows, withdrawals = read(raw, BlockRow)
    transactions = _records(Transaction, transaction_rows)
    for tx in transactions:
        tx.extra = None if tx.extra is None else _extra(tx.extra)
    logs: list[list[Log]] = [[] for _ in transactions]
    for position, index, address, data, *topics in log_rows:
        if position >= len(logs):
            raise Refused("its page is malformed: a log belongs to no transaction")
        logs[position].append(Log(index, address, data, [topic for topic in topics if topic]))
    return Block(to_header(header), transactions, logs, [None] * len(logs), _records(Withdrawal, withdrawals)), bool(
        waived
    )


def to_frames(raw: msgspec.Raw) -> list[list[Frame]] | None:
    if (transactions := read(raw, TracesRow)) is None:
        return None
    total = 0
    for rows in transactions:
        depths = [row[0] for row in rows]
        if (total := total + sum(depths)) > traces.MAX_TOTAL_DEPTH:
            raise Refused(f"its page has a block whose frames' depths add up to more than {traces.MAX_TOTAL_DEPTH}")
        if depths[:1] != [0] or any(not 1 <= depth <= above + 1 for above, depth in pairwise(depths)):
            raise Refused("its page is malformed: a trace is not a tree")
    return [[Frame(*row) for row in rows] for rows in transactions]


def _digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()


def traces_digest(transactions: Iterable[Iterable[Frame]]) -> str:
    """Without gas and the wording of errors, in which honest nodes differ."""
    return _digest([
        [(f.depth, f.kind, f.sender, f.recipient, f.value, f.input, f.output, f.success) for f in frames]
        for frames in transactions
    ])  # fmt: skip


def contents_digest(block: Block) -> str:
    """For blocks with more than their roots cover. It takes what every node reports alike."""

    def text(number: int | None) -> str | None:
        return None if number is None else str(number)

    header = block.header
    return _digest([
        (header.hash, header.parent_hash, header.miner, text(header.timestamp)),
        [
            (tx.hash, tx.sender, tx.recipient, text(tx.value), tx.input, tx.success, text(tx.gas_used),
             text(tx.effective_gas_price), text(tx.blob_gas_used or 0), tx.contract_address,
             [(log.address, log.topics, log.data) for log in logs])
            for tx, logs in zip(block.transactions, block.logs, strict=True)
        ],
        [(text(w.index), text(w.validator_index), w.address, text(w.amount)) for w in block.withdrawals],
    ])  # fmt: skip
