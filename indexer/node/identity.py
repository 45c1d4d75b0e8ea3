"""Which chain a URL serves."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from indexer.evm import decoding
from indexer.evm.errors import Invalid
from indexer.node.endpoint import Endpoint
from indexer.node.errors import NodeError, RpcError, Throttled, Unusable


class Identity(NamedTuple):
    chain_id: int
    genesis_hash: bytes | None  # unknown where the node has dropped it

    def __str__(self) -> str:
        return f"chain {self.chain_id}"

    def difference(self, found: "Identity") -> str | None:
        if found.chain_id != self.chain_id:
            return f"now serves chain {found.chain_id}"
        if found.genesis_hash and self.genesis_hash and found.genesis_hash != self.genesis_hash:
            hashes = f"0x{found.genesis_hash.hex()}, not 0x{self.genesis_hash.hex()}"
            return f"serves another genesis: its block 0 is {hashes}"
        return None


def read_number(reply: msgspec.Raw | None) -> int | None:
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return decoding.quantity(msgspec.json.decode(reply or b"null", type=str))
    return None


def identify(endpoint: Endpoint) -> Identity:
    """One try. The calls go singly, because some nodes take no batches."""
    chain_id = read_number(_ask(endpoint, "eth_chainId"))
    if chain_id is None:
        raise Unusable(f"{endpoint.label} did not answer eth_chainId with a number")
    try:
        genesis = _ask(endpoint, "eth_getBlockByNumber", "0x0", False)
        return Identity(chain_id, None if genesis is None else decoding.read_header(genesis).hash)
    except RpcError:
        return Identity(chain_id, None)  # nodes without old history refuse in many words
    except Invalid as error:
        raise NodeError(f"{endpoint.label}, block 0: {error}") from None


def _ask(endpoint: Endpoint, method: str, *params: Any) -> msgspec.Raw | None:
    answer = endpoint.exchange({0: (method, params)}).get(0, NodeError(f"{endpoint.label} did not answer {method}"))
    if isinstance(answer, RpcError) and answer.asks_to_slow_down:
        raise Throttled(str(answer))
    if isinstance(answer, NodeError):
        raise answer
    return answer
