"""Decodes one page's calls, events and errors as it is served, so that it always follows the latest ABIs."""

from collections.abc import Iterable

from explorer_api.presenters import Json
from indexer import registry, signatures
from indexer.abi.interface import Decoded
from indexer.models import Chain, Log


class Decoder:
    def __init__(self, chain: Chain, addresses: Iterable[bytes | None], selectors: Iterable[bytes | None]) -> None:
        self._interfaces = registry.interfaces(chain, set(filter(None, addresses)))
        self._signatures = signatures.find({selector for selector in selectors if selector and len(selector) >= 4})
        self._functions: dict[tuple[bytes, bytes], str | None] = {}

    def event(self, log: Log) -> Json | None:
        return _present(self._interfaces[log.address].event(log.topics, log.data, self._signatures))

    def call(self, address: bytes | None, data: bytes | None) -> Json | None:
        return _present(self._interfaces[address].call(data, self._signatures)) if address and data else None

    def function(self, address: bytes | None, data: bytes | None) -> str | None:
        """As in `transfer(address to, uint256 value)`, with the names that the contract's ABI gives."""
        if not (address and data):
            return None
        if not (known := self._functions.get((address, data[:4]))):
            known = _declared(self._interfaces[address].call(data, self._signatures))
            if len(self._signatures.get(data[:4], ())) <= 1:  # else only each call's data tells them apart
                self._functions[address, data[:4]] = known
        return known

    def revert(self, address: bytes | None, data: bytes) -> tuple[str | None, Json | None]:
        """The reason in words, and the error."""
        interface = self._interfaces[address] if address else registry.NO_ABI
        error = interface.call(data, self._signatures, "error")
        return (error.reason, _present(error)) if error else (None, None)


def _declared(called: Decoded | None) -> str | None:
    if not called:
        return None
    inputs = (f"{p.type.text} {'' if called.source == 'signature' else p.name}".strip() for p in called.fragment.inputs)
    return f"{called.fragment.name}({', '.join(inputs)})"


def _present(decoded: Decoded | None) -> Json | None:
    if not decoded:
        return None
    return {
        "name": decoded.fragment.name,
        "signature": decoded.fragment.signature,
        "args": decoded.arguments,
        "source": decoded.source,
        "partial": decoded.source == "signature",
    }
