"""Both trace formats as one list of frames for each transaction, parents before their children."""

import sys
from collections.abc import Sequence

import msgspec
import zstandard
from msgspec import Struct, field

from indexer.evm.decoding import Json, data, quantity, reading
from indexer.evm.errors import Invalid, NotReady
from indexer.evm.wire import Address, Data, Hash, Quantity
from xchain.core.errors import one_line

KINDS = ("call", "delegatecall", "staticcall", "callcode", "create", "create2", "selfdestruct")
CALL, DELEGATECALL, STATICCALL, CALLCODE, CREATE, CREATE2, SELFDESTRUCT = range(7)
REVERTED = "execution reverted"

_KIND_OF = {name: kind for kind, word in enumerate(KINDS) for name in (word, word.upper())} | {"suicide": SELFDESTRUCT}
_MAX_UINT64 = 2**64 - 1
MAX_DEPTH = 1025  # the call that fails for its depth has a frame too
MAX_TOTAL_DEPTH = 2**25  # of a block's frames: the address of each is as long as it is deep

# Calls nest 1,024 deep, and the JSON parser recurses twice for each.
RECURSION_LIMIT = 3000
sys.setrecursionlimit(RECURSION_LIMIT)


class Frame(Struct, array_like=True, gc=False):
    """Stored as it stands, so fields may only be added, at the end."""

    depth: int
    kind: int
    sender: bytes | None
    recipient: bytes | None  # of a creation, the new contract
    value: bytes | None  # big-endian, since MessagePack's integers end at 64 bits
    gas: int | None
    gas_used: int | None
    input: bytes
    output: bytes
    error: str | None
    success: bool = True  # false also where only a frame above it failed

    @property
    def amount(self) -> int | None:
        return None if self.value is None else int.from_bytes(self.value)

    @property
    def carries_ether(self) -> bool:
        """A delegatecall only repeats its caller's value, and a callcode pays itself. Old tracers omit an amount."""
        if self.kind == SELFDESTRUCT:
            return self.value != b""
        return bool(self.value) and self.kind in (CALL, CREATE, CREATE2)


class OtherBlock(NotReady):
    """The traces are of another block at this height."""


class _Call(Struct, rename="camel", gc=False):
    type: str
    sender: Address | None = field(name="from", default=None)
    to: Data | None = None
    value: Quantity | None = None
    gas: Quantity | None = None
    gas_used: Quantity | None = None
    input: Data | None = None
    output: Data | None = None
    error: str | None = None
    calls: list["_Call"] | None = None


class _Traced(Struct, rename="camel", gc=False):
    result: _Call | None = None
    tx_hash: Hash | None = None
    error: str | None = None


class _Action(Struct, rename="camel", gc=False):
    sender: Address | None = field(name="from", default=None)
    to: Address | None = None
    call_type: str | None = None
    creation_method: str | None = None
    value: Quantity | None = None
    gas: Quantity | None = None
    input: Data | None = None
    init: Data | None = None
    address: Address | None = None
    refund_address: Address | None = None
    balance: Quantity | None = None


class _Result(Struct, rename="camel", gc=False):
    gas_used: Quantity | None = None
    output: Data | None = None
    code: Data | None = None
    address: Address | None = None


class _Flat(Struct, rename="camel", gc=False):
    type: str
    action: _Action
    trace_address: list[int] = []
    subtraces: int | None = None
    result: _Result | None = None
    error: str | None = None
    revert_reason: str | None = None
    block_hash: Hash | None = None
    transaction_hash: Hash | None = None


_TREES = msgspec.json.Decoder(list[_Traced])
_FLAT = msgspec.json.Decoder(list[_Flat])
_PACK, _UNPACK = msgspec.msgpack.Encoder(), msgspec.msgpack.Decoder(list[Frame])
_NO_RESULT = _Result()


def from_call_tracer(reply: Json, hashes: Sequence[bytes]) -> list[list[Frame]]:
    """`hashes` are the block's transactions. Older nodes do not name them, and are matched by position."""
    with reading("trace"):
        traced = _TREES.decode(reply)[: len(hashes) + 1]
        for index, (entry, hash) in enumerate(zip(traced, hashes, strict=False)):
            if data(entry.tx_hash) not in (None, hash):
                raise OtherBlock(f"trace {index} is of another transaction")
            if entry.result is None:
                raise NotReady(f"the node could not trace transaction {index}: {one_line(entry.error, 100)}")
        if len(traced) > len(hashes):
            raise Invalid("the node sent more traces than the block has transactions")
        found = [_flatten(entry.result) for entry in traced if entry.result]
        if sum([frame.depth for frames in found for frame in frames]) > MAX_TOTAL_DEPTH:
            raise Invalid(f"the depths of its frames add up to more than {MAX_TOTAL_DEPTH}")
        return found


def _flatten(root: _Call) -> list[Frame]:
    frames: list[Frame] = []
    waiting = [(root, 0, True, root.sender)]
    while waiting:
        call, depth, success, caller = waiting.pop()
        if (kind := _KIND_OF.get(call.type, None if depth else CALL)) is None:
            raise ValueError(f"a frame is of the unknown kind {call.type}")
        success = success and not call.error
        frames.append(
            Frame(
                depth, kind, data(call.sender or caller), _address(call.to, kind, call.error), _value(call.value, kind),
                _gas(call.gas), _gas(call.gas_used), data(call.input or ""), data(call.output or ""),
                _error(call.error), success,
            )
        )  # fmt: skip
        if call.calls:
            _check_depth(depth + 1)
            running_as = call.sender if kind in (DELEGATECALL, CALLCODE) else call.to or None
            waiting += [(child, depth + 1, success, running_as) for child in reversed(call.calls)]
    return frames


def from_flat(reply: Json, block_hash: bytes, hashes: Sequence[bytes]) -> list[list[Frame]]:
    """From `trace_block`. Rewards belong to no transaction, and are left out."""
    by_transaction: dict[str, list[_Flat]] = {}
    with reading("trace"):
        traces = _FLAT.decode(reply)
        if {data(hash) for hash in {trace.block_hash for trace in traces}} - {None, block_hash}:
            raise OtherBlock("the traces are of another block")
        for trace in traces:
            if trace.transaction_hash and trace.type != "reward":
                by_transaction.setdefault(trace.transaction_hash, []).append(trace)
        if list(map(data, by_transaction)) != list(hashes[: len(by_transaction)]):
            raise NotReady("the traces are not those of the block's transactions")
        return [_link(sorted(own, key=lambda trace: trace.trace_address)) for own in by_transaction.values()]


def _link(traces: list[_Flat]) -> list[Frame]:
    frames: list[Frame] = []
    above: list[Frame] = []
    for trace in traces:
        action, result, depth = trace.action, trace.result or _NO_RESULT, len(trace.trace_address)
        name = (action.call_type if trace.type == "call" else action.creation_method) or trace.type
        if (kind := _KIND_OF.get(name, _KIND_OF.get(trace.type))) is None:
            raise ValueError(f"a frame is of the unknown kind {name}")
        if depth > len(above) or (frames and not depth):
            raise ValueError("a call tree has holes")
        _check_depth(depth)
        del above[depth:]
        output = result.output or result.code or ""
        if not output and trace.revert_reason and trace.revert_reason.startswith("0x"):
            output = trace.revert_reason
        frame = Frame(
            depth, kind, data(action.sender or action.address),
            _address(action.to or result.address or action.refund_address, kind, trace.error),
            _value(action.value or action.balance, kind), _gas(action.gas), _gas(result.gas_used),
            data(action.input or action.init or ""), data(output), _error(trace.error),
            not trace.error and (not above or above[-1].success),
        )  # fmt: skip
        above.append(frame)
        frames.append(frame)
    counted = [trace.subtraces for trace in traces if trace.subtraces is not None]
    whole = len(counted) < len(traces) or sum(counted) == len(traces) - 1
    if not whole or trace_addresses(frames) != [trace.trace_address for trace in traces]:
        raise ValueError("a call tree has holes")
    return frames


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"calls are nested more than {MAX_DEPTH} deep")


def _address(text: str | None, kind: int, error: str | None) -> bytes | None:
    if error and kind in (CREATE, CREATE2):
        return None  # some nodes name the address that it would have had
    if (address := data(text) or None) and len(address) != 20:
        raise ValueError(f"{text} is not an address")
    return address


def _value(text: str | None, kind: int) -> bytes | None:
    if text is None:
        return None if kind == SELFDESTRUCT else b""
    if text == "0x0" or kind in (DELEGATECALL, STATICCALL):
        return b""
    return quantity(text).to_bytes(32).lstrip(b"\0")


def _gas(text: str | None) -> int | None:
    # Old tracers print "0x-1f" and the like for some frames.
    return gas if text and "-" not in text and (gas := int(text, 16)) <= _MAX_UINT64 else None


def _error(text: str | None) -> str | None:
    if not text:
        return None
    return REVERTED if text == "Reverted" else one_line(text, 200).lower()


def trace_addresses(frames: Sequence[Frame]) -> list[list[int]]:
    found: list[list[int]] = []
    path: list[int] = []
    for frame in frames:
        if found:
            path = [*path, 0] if frame.depth > len(path) else [*path[: frame.depth - 1], path[frame.depth - 1] + 1]
        found.append(path)
    return found


def pack(frames: list[Frame], compressor: zstandard.ZstdCompressor) -> bytes:
    return compressor.compress(_PACK.encode(frames))


def unpack(packed: bytes) -> list[Frame]:
    return _UNPACK.decode(zstandard.decompress(packed))
