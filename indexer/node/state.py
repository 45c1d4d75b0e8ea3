"""Reads contracts' state at one block, in batches."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from indexer.evm import decoding
from indexer.node.errors import NodeError, RpcError
from indexer.node.source import NodeSource
from xchain.core import retry

_GAS = hex(2_000_000)  # ample for a view, and a bound on what a hostile one costs
_ASKS = 3
_TEXT = msgspec.json.Decoder(str)


class NoState(NodeError):
    """The node does not have the state of that block."""


def number_in(answer: bytes | None) -> int | None:
    return int.from_bytes(answer[:32]) if answer and len(answer) >= 32 else None


class State:
    """Each answer is None where the contract reverts, or the node cannot say."""

    def __init__(self, source: NodeSource, block: int) -> None:
        self._node, self.block = source.node, block

    def views(self, calls: Sequence[tuple[bytes, bytes]]) -> list[bytes | None]:
        """Takes pairs of a contract and calldata."""
        asked = [({"to": f"0x{to.hex()}", "data": f"0x{data.hex()}", "gas": _GAS},) for to, data in calls]
        return list(map(_bytes, self._ask("eth_call", asked)))

    def codes(self, addresses: Sequence[bytes]) -> list[bytes | None]:
        return list(map(_bytes, self._ask("eth_getCode", [(f"0x{address.hex()}",) for address in addresses])))

    def slots(self, addresses: Sequence[bytes], slot: int) -> list[int | None]:
        asked = [(f"0x{address.hex()}", f"0x{slot:064x}") for address in addresses]
        return list(map(_number, self._ask("eth_getStorageAt", asked)))

    def ether(self, addresses: Sequence[bytes]) -> list[int | None]:
        return list(map(_number, self._ask("eth_getBalance", [(f"0x{address.hex()}",) for address in addresses])))

    def _ask(self, method: str, params: Sequence[tuple[Any, ...]]) -> list[str | None]:
        node, tag, about = self._node, hex(self.block), f"state at block {self.block}"
        texts: list[str | None] = [None] * len(params)
        waiting = list(range(len(params)))
        for attempt in range(_ASKS):
            if not waiting or method in node.endpoint.lacks:
                break
            if attempt:
                time.sleep(retry.delay(attempt))
            asked, waiting, trouble = waiting, [], None
            for index, answer in zip(asked, node.calls(method, [(*params[i], tag) for i in asked], about), strict=True):
                if isinstance(answer, msgspec.Raw):
                    with suppress(msgspec.DecodeError, UnicodeDecodeError):
                        texts[index] = _TEXT.decode(answer)
                elif isinstance(answer, RpcError) and answer.failed_in_evm:
                    continue
                elif isinstance(answer, RpcError) and answer.lacks_history:
                    raise NoState(f"{node.identity} {about}: {answer}")
                elif node.endpoint.shows_lack_of(method, answer):
                    break
                else:
                    waiting.append(index)
                    trouble = answer
        else:
            # One contract that always upsets the node must not stop a stage. A node that answers nothing must.
            if len(waiting) == len(params) and not self._answers_at_all():
                raise NoState(f"{node.identity} {about}: {trouble or 'the node answers null'}")
        return texts

    def _answers_at_all(self) -> bool:
        (answer,) = self._node.calls("eth_call", [({"to": "0x" + "00" * 20}, hex(self.block))], "state")
        return isinstance(answer, msgspec.Raw) or (isinstance(answer, RpcError) and answer.failed_in_evm)


def _bytes(text: str | None) -> bytes | None:
    try:
        return decoding.data(text)
    except ValueError:
        return None


def _number(text: str | None) -> int | None:
    try:
        return decoding.quantity(text)
    except ValueError:
        return None
