"""Traces of stored blocks, by whichever method the node has."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from indexer.evm import traces
from indexer.evm.errors import BlockError, Invalid, NotReady
from indexer.evm.traces import Frame
from indexer.node.client import Node
from indexer.node.endpoint import Answer
from indexer.node.errors import NodeError, RpcError
from xchain.core import keys

FLAT, TREE = "trace", "callTracer"

# Flat ones first: Besu before 26.1 ignores the tracer's name, and sends every opcode.
_METHODS = {
    "trace_block": FLAT,
    "debug_traceBlockByHash": TREE,
    "debug_traceBlockByNumber": TREE,
    "trace_transaction": FLAT,
}
_TRACER = {"tracer": "callTracer", "timeout": "60s"}


class Target(NamedTuple):
    number: int
    hash: bytes
    transactions: list[bytes]
    required: int  # how many of them must have a trace: Polygon's state sync has none


class NoMethod(BlockError):
    """The node does not offer the method."""


class Gone(BlockError):
    """The node has no traces of this block, as when it has dropped the state before it."""


def methods(node: Node, style: str) -> list[tuple[str, str]]:
    """The best method of each format that the node is not known to lack. `style` fixes the format, if set."""
    best: dict[str, str] = {}
    for method, its_style in _METHODS.items():
        if method not in node.endpoint.lacks and style in ("", its_style):
            best.setdefault(its_style, method)
    return [(method, its_style) for its_style, method in best.items()]


def fetch(node: Node, method: str, targets: Sequence[Target], about: str) -> Iterator[list[list[Frame]] | BlockError]:
    """The frames of each transaction of each block. Raises NoMethod, and remembers that."""
    for target, answer in zip(targets, _answers(node, method, targets, about), strict=True):
        if node.endpoint.shows_lack_of(method, answer):
            raise NoMethod(str(answer))
        try:
            yield _read(method, target, answer)
        except BlockError as error:
            yield error


def _answers(node: Node, method: str, targets: Sequence[Target], about: str) -> Iterator[Answer]:
    if method == "trace_transaction":
        hashes = [[(f"0x{hash.hex()}",) for hash in target.transactions[: target.required]] for target in targets]
        return node.joined(method, hashes, about, flatten=True)
    names = [f"0x{target.hash.hex()}" if method.endswith("Hash") else hex(target.number) for target in targets]
    return node.calls(method, [(name,) if method == "trace_block" else (name, _TRACER) for name in names], about)


def _read(method: str, target: Target, answer: Answer) -> list[list[Frame]]:
    if isinstance(answer, NodeError):
        raise (Gone if isinstance(answer, RpcError) and answer.lacks_history else NotReady)(str(answer))
    if answer is None:
        found = []
    elif _METHODS[method] == FLAT:
        found = traces.from_flat(answer, target.hash, target.transactions)
    else:
        found = traces.from_call_tracer(answer, target.transactions)
    if len(found) < target.required:
        raise (NotReady if found else Gone)(
            f"{method} gives traces of {len(found)} of its {target.required} transactions"
        )
    if sum(map(len, found)) > keys.MAX_POSITION:
        raise Invalid(f"it has more than {keys.MAX_POSITION} frames")
    return found
