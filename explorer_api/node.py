"""Asks a chain's node for what no index has: ether balances, nonces, code and calls."""

import threading
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec
from django.conf import settings

from explorer_api import cache, limits
from indexer.evm import decoding
from indexer.models import Chain
from indexer.node.endpoint import Call, Endpoint
from indexer.node.errors import NodeError, RpcError, WrongChain
from indexer.node.identity import Identity, identify
from indexer.node.limiter import RateLimiter
from indexer.node.state import number_in
from xchain.core.breaker import Breaker
from xchain.core.errors import XchainError
from xchain.core.threads import in_background

_LATEST_SECONDS = 1  # for which an answer about the latest block is used again
_AT_ONCE = 16  # requests to one URL
_SHARED_SECONDS = 6  # over which the API may use half of a rate limit
_RUNS_CODE = ("eth_call", "eth_estimateGas")


class Unavailable(XchainError):
    """Its text is served, so it says nothing of where the node is."""


class Refusal(RpcError):
    """With the error's data, which holds a call's reason for reverting."""

    data: str | None = None


class _Line(Endpoint):
    def __init__(self, url: str, identity: Identity) -> None:
        super().__init__(url)
        self.identity, self.breaker = identity, Breaker(failures=2, open_seconds=5)
        self._slots = threading.Semaphore(_AT_ONCE)

    def ask(self, calls: Sequence[Call], limiter: RateLimiter | None) -> list[Any]:
        """On a thread, since an endpoint waits as long as the indexer would, and a client must not."""
        deadline = time.monotonic() + settings.API_NODE_SECONDS
        if not self._slots.acquire(timeout=settings.API_NODE_SECONDS):
            raise TimeoutError
        asking = in_background(self._answers, calls, limiter)
        asking.add_done_callback(lambda _: self._slots.release())
        return asking.result(deadline - time.monotonic())

    def _answers(self, calls: Sequence[Call], limiter: RateLimiter | None) -> list[Any]:
        """Singly, because some nodes take no batches."""
        if limiter:
            limiter.wait(len(calls) + 2 * (not self.identified), urgent=True)
        if not self.identified:
            if self.identity.difference(identify(self)):
                raise WrongChain
            self.identified = True
        answers = [self.exchange({0: call}).get(0, NodeError()) for call in calls]
        if failure := next((a for a in answers if isinstance(a, NodeError) and not isinstance(a, Refusal)), None):
            raise failure
        return [msgspec.json.decode(answer) if isinstance(answer, msgspec.Raw) else answer for answer in answers]

    def _error(self, error: Any) -> RpcError:
        refusal = Refusal(*super()._error(error).args)
        data = error.get("data") if isinstance(error, dict) else None
        refusal.data = f"0x{found.hex()}" if (found := _parsed(decoding.data, data)) is not None else None
        return refusal


_line = lru_cache(1024)(_Line)


def ask(chain: Chain, calls: Sequence[Call], *, once: bool = False) -> list[Any]:
    """For each call its result, or a Refusal. With `once`, a failure is not tried again at another URL."""
    if not chain.rpc_urls:
        raise Unavailable(f"This server has no node for {chain}.")
    limiter = RateLimiter(chain.pk, chain.rate_limit) if chain.rate_limit else None
    if limiter and any(
        limits.overdrawn(str(chain), chain.rate_limit * _SHARED_SECONDS // 2, _SHARED_SECONDS) for _ in calls
    ):
        raise Unavailable("The API has used its half of the node's rate limit.")
    lines = [_line(url, Identity(chain.chain_id, chain.genesis_hash)) for url in chain.rpc_urls]
    for line in [line for line in lines if line.breaker.state != "open"][: 1 if once else None]:
        try:
            answers = line.ask(calls, limiter)
        except (NodeError, TimeoutError, msgspec.DecodeError, RecursionError) as error:
            if isinstance(error, TimeoutError) and calls[0][0] in _RUNS_CODE:
                break  # a client chose that code, and must not turn the node off for others
            line.breaker.failed()
        else:
            line.breaker.succeeded()
            return answers
    raise Unavailable(f"The node of {chain} does not answer.")


def balances(chain: Chain, addresses: Sequence[bytes], block: int | None = None) -> list[int]:
    """In wei, at the node's latest block by default."""
    return _state(chain, [("eth_getBalance", f"0x{address.hex()}") for address in addresses], block)


def account(chain: Chain, address: bytes) -> list[int]:
    """Its balance, its nonce and whether it is a contract."""
    methods = ("eth_getBalance", "eth_getTransactionCount", "eth_getCode")
    return _state(chain, [(method, f"0x{address.hex()}") for method in methods], None)


def view(chain: Chain, contract: bytes, data: bytes, block: int | None = None) -> int:
    """The number that a call gives."""
    call = {"to": f"0x{contract.hex()}", "data": f"0x{data.hex()}"}
    return _state(chain, [("eth_call", call)], block)[0]


def _state(chain: Chain, questions: list[tuple[str, Any]], block: int | None) -> list[int]:
    final = block is not None and cache.is_final(chain, block)
    key = cache.key(chain, questions, block, final or chain.head)
    if (known := cache.get(key)) is None:
        tag = "latest" if block is None else hex(block)
        answers = ask(chain, [(method, [subject, tag]) for method, subject in questions])
        known = [_read(method, answer) for (method, _), answer in zip(questions, answers, strict=True)]
        cache.put(key, known, cache.FINAL_SECONDS if final else _LATEST_SECONDS)
    return known  # type: ignore[no-any-return]


def _read(method: str, answer: Any) -> int:
    if isinstance(answer, Refusal):
        raise Unavailable(f"The node refused {method}: {answer.message}")
    value = _parsed(decoding.data if method in ("eth_getCode", "eth_call") else decoding.quantity, answer)
    if (value := number_in(value) if method == "eth_call" else value) is None:
        raise Unavailable(f"The node's answer to {method} is not what was asked for.")
    # An account that delegates by EIP-7702 has code, but is no contract.
    return value if isinstance(value, int) else bool(value) and not value.startswith(b"\xef\x01\x00")


def _parsed(parse: Any, text: Any) -> Any:
    try:
        return parse(text) if isinstance(text, str) else None
    except ValueError:
        return None
