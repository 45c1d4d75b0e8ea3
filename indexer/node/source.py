"""Headers and whole blocks from a node."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from indexer.evm import checks, decoding, profiles, wire
from indexer.evm.errors import BlockError, Invalid, NotReady
from indexer.evm.records import NO_CHECKS, Check, Header
from indexer.node.client import Node
from indexer.node.endpoint import Answer
from indexer.node.errors import NodeError, RpcError, TooMuch
from indexer.node.identity import read_number
from indexer.sources import BlockSource, Fetched
from xchain.core import keys, spans

_BLOCK_RECEIPTS = "eth_getBlockReceipts"
_CHUNK_BYTES = 6 * 2**20  # of blocks held while their receipts are fetched
_NULL_ASKS = 3  # one address may stand for several nodes, of which one lags


class _Body(NamedTuple):
    number: int
    parsed: wire.Block
    reply: msgspec.Raw


class NodeSource(BlockSource):
    def __init__(self, node: Node, waived: Check = NO_CHECKS) -> None:
        self.node, self.waived = node, waived

    @property
    def routes(self) -> int:
        return len(self.node.endpoints)

    @property
    def route(self) -> int:
        return self.node.route

    def fail_over(self) -> None:
        self.node.fail_over()

    def still_right(self, about: str) -> bool:
        return self.node.still_right(about)

    def head_number(self) -> int:
        replies = (self.node.call("eth_blockNumber", about="head") for _ in range(_NULL_ASKS))
        number = read_number(next(filter(None, replies), None))
        if number is None or number > keys.MAX_BLOCK:
            raise self._fault("head", f"eth_blockNumber is not a number up to {keys.MAX_BLOCK}")
        return number

    def head(self) -> Header:
        header = self._header("latest", "head")
        if not header or header.number == 0:  # Besu answers with genesis while it lacks the head's state
            header = self.header(self.head_number())
        if not header or header.number > keys.MAX_BLOCK:
            raise self._fault("head", f"it has no latest block with a number up to {keys.MAX_BLOCK}")
        return header

    def header(self, number: int) -> Header | None:
        about = f"block {number}"
        for _ in range(_NULL_ASKS):
            if header := self._header(hex(number), about):
                if header.number != number:
                    raise self._fault(about, f"it sent block {header.number} instead")
                return header
        return None

    def vouch_for(self, header: Header) -> None:
        """Raise unless the header fits its hash: a garbled reply must not remove blocks."""
        fault = checks.header_fault(header, profiles.detect(header, self.node.identity.chain_id))
        if fault and Check.HEADER not in self.waived:
            raise self._fault(f"block {header.number}", fault)

    def earliest(self, head: int) -> int:
        """The first block that the node still has."""
        if self.header(0):
            return 0
        return bisect_left(range(head), True, key=lambda number: self.header(number) is not None)

    def _header(self, tag: str, about: str) -> Header | None:
        try:
            reply = self.node.call("eth_getBlockByNumber", tag, False, about=about)
            return None if reply is None else decoding.read_header(reply)
        except RpcError as error:
            if error.lacks_history:
                return None
            raise self._fault(about, error) from None
        except Invalid as error:
            raise self._fault(about, error) from None

    def _fault(self, about: str, cause: object) -> NodeError:
        error = NodeError(f"{self.node.identity} {about} at {self.node.endpoint.label}: {cause}")
        self.node.fail_over()
        return error

    def blocks(self, numbers: Sequence[int]) -> Iterator[Fetched]:
        about = spans.describe(range(numbers[0], numbers[-1] + 1))
        answers = self.node.calls("eth_getBlockByNumber", [(hex(number), True) for number in numbers], about)
        chunk: list[_Body] = []
        held = 0
        for number, answer in zip(numbers, answers, strict=True):
            try:
                reply = _required(answer, "the node does not have it")
                chunk.append(_Body(number, decoding.parse_block(reply), reply))
                held += len(reply)
            except BlockError as error:
                yield Fetched(number, error)
            if held >= _CHUNK_BYTES or number == numbers[-1]:
                yield from self._with_receipts(chunk, about)
                chunk, held = [], 0

    def _with_receipts(self, bodies: list[_Body], about: str) -> Iterator[Fetched]:
        receipts = self._receipts([body for body in bodies if body.parsed.transactions], about)
        for number, parsed, reply in bodies:
            try:
                found = _required(next(receipts), "the node has no receipts for it") if parsed.transactions else b"[]"
                block = decoding.read_block(parsed, reply, found, unusual=bool(self.waived))
                if block.header.number != number:
                    raise Invalid(f"the node sent block {block.header.number} instead")
                block = checks.accept(block, self.node.identity.chain_id, self.waived)
                yield Fetched(number, block, len(reply) + len(found))
            except BlockError as error:
                yield Fetched(number, error)

    def _receipts(self, bodies: list[_Body], about: str) -> Iterator[Answer]:
        done = 0
        if _BLOCK_RECEIPTS not in self.node.endpoint.lacks:
            for answer in self.node.calls(_BLOCK_RECEIPTS, [(hex(body.number),) for body in bodies], about):
                if self.node.endpoint.shows_lack_of(_BLOCK_RECEIPTS, answer):
                    break
                if isinstance(answer, TooMuch) or (isinstance(answer, RpcError) and answer.asks_for_less):
                    answer = next(self._receipts_one_by_one(bodies[done : done + 1], about))
                done += 1
                yield answer
        yield from self._receipts_one_by_one(bodies[done:], about)

    def _receipts_one_by_one(self, bodies: list[_Body], about: str) -> Iterator[Answer]:
        hashes = [[(tx.hash,) for tx in body.parsed.transactions] for body in bodies]
        return self.node.joined("eth_getTransactionReceipt", hashes, about)


def _required(answer: Answer, if_null: str) -> msgspec.Raw:
    if answer is None:
        raise NotReady(if_null)
    if isinstance(answer, RpcError):
        raise NotReady(str(answer))
    if isinstance(answer, NodeError):
        raise Invalid(str(answer))  # the client has retried it already
    return answer
