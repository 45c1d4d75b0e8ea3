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

    def event(self, log: Log) -> Json | None:
        return _present(self._interfaces[log.address].event(log.topics, log.data, self._signatures))

    def call(self, address: bytes | None, data: bytes | None) -> Json | None:
        return _present(self._interfaces[address].call(data, self._signatures)) if address and data else None

    def revert(self, address: bytes | None, data: bytes) -> tuple[str | None, Json | None]:
        """The reason in words, and the error."""
        interface = self._interfaces[address] if address else registry.NO_ABI
        error = interface.call(data, self._signatures, "error")
        return (error.reason, _present(error)) if error else (None, None)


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
