"""Decodes a call, an event or an error: by the contract's ABI, else by a standard, else by its signature alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from indexer.abi import builtin
from indexer.abi.codec import Arguments, decode, decode_event
from indexer.abi.types import Fragment

Signatures = Mapping[bytes, Sequence[Fragment]]

_MOST_GUESSED = 10  # parameters of an event whose indexed ones are not known
_PANICS = {
    "1": "assertion failed",
    "17": "arithmetic overflow or underflow",
    "18": "division by zero",
    "33": "invalid enum value",
    "34": "corrupt storage byte array",
    "49": "pop from an empty array",
    "50": "array index out of bounds",
    "65": "out of memory",
    "81": "call of an uninitialised function",
}


class Decoded(NamedTuple):
    fragment: Fragment
    arguments: Arguments | None  # None where the signature is sure, and the values are not
    source: str  # abi, standard or signature

    @property
    def reason(self) -> str:
        """An error in a few words."""
        if self.source == "standard" and self.arguments:
            code = self.arguments.get("code")
            return str(self.arguments["message"]) if code is None else _PANICS.get(code, f"panic {code}")
        return self.fragment.name


class Interface:
    """A contract's fragments, the preferred ones first. One without any still knows the standards."""

    def __init__(self, fragments: Iterable[Fragment] = ()) -> None:
        self.fragments = list(fragments)
        self._by_selector: dict[tuple[str, bytes], list[Fragment]] = {}
        for fragment in self.fragments:
            selector = b"" if fragment.anonymous else fragment.selector
            self._by_selector.setdefault((fragment.kind, selector), []).append(fragment)

    def call(self, data: bytes, signatures: Signatures, kind: str = "function") -> Decoded | None:
        """`kind` is function for calldata, and error for what a revert returns."""
        selector, data = data[:4], data[4:]
        for source, fragments in self._known(kind, selector):
            for fragment in fragments:
                if (arguments := decode(fragment.inputs, data, exact=False)) is not None:
                    return Decoded(fragment, arguments, source)
        candidates = signatures.get(selector, ())
        # Wallets append tags to calldata. Such slack is no way to tell colliding signatures apart.
        fits = [(c, a) for c in candidates if (a := decode(c.inputs, data, exact=len(candidates) > 1)) is not None]
        return Decoded(*fits[0], "signature") if len(fits) == 1 else None

    def event(self, topics: Sequence[bytes], data: bytes, signatures: Signatures) -> Decoded | None:
        selector, rest = (topics[0], topics[1:]) if topics else (b"none", ())
        for source, fragments in self._known("event", selector):
            for fragment in fragments:
                if (arguments := decode_event(fragment, rest, data, exact=source != "abi")) is not None:
                    return Decoded(fragment, arguments, source)
        anonymous = _fitting(self._by_selector.get(("event", b""), ()), topics, data)
        if len({fragment.signature for fragment, _ in anonymous}) == 1:
            return Decoded(*anonymous[0], "abi")
        if not (candidates := signatures.get(selector)):
            return None
        fits = _fitting(candidates, rest, data) or _fitting(_layouts(candidates[0], len(rest)), rest, data)
        if not fits:
            return None
        sure = all(list(arguments.values()) == list(fits[0][1].values()) for _, arguments in fits)
        return Decoded(fits[0][0], fits[0][1] if sure else None, "signature")

    def _known(self, kind: str, selector: bytes) -> list[tuple[str, Sequence[Fragment]]]:
        standard = [fragment for fragment in builtin.standard().get(selector, ()) if fragment.kind == kind]
        own = self._by_selector.get((kind, selector), ()) if selector else ()
        return [("abi", own), ("standard", standard)]


def _fitting(events: Iterable[Fragment], topics: Sequence[bytes], data: bytes) -> list[tuple[Fragment, Arguments]]:
    return [(event, a) for event in events if (a := decode_event(event, topics, data, exact=True)) is not None]


def _layouts(event: Fragment, indexed: int) -> Iterable[Fragment]:
    """A signature does not say which parameters are indexed, so each choice is tried."""
    places = range(len(event.inputs))
    for chosen in combinations(places, indexed) if len(places) <= _MOST_GUESSED else ():
        yield replace(event, inputs=tuple(replace(p, indexed=at in chosen) for at, p in enumerate(event.inputs)))
