"""ABI types and the functions, events and errors made of them, read from an ABI's JSON or from text."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from indexer.evm.hashes import keccak
from xchain.core.errors import XchainError, one_line

MAX_DEPTH = 16
_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]{0,199}")
_ALIASES = {"uint": "uint256", "int": "int256", "byte": "bytes1", "fixed": "fixed128x18", "ufixed": "ufixed128x18"}
_SIZED = re.compile(r"(u?int|bytes)([1-9][0-9]{0,2})|(u?fixed)([1-9][0-9]{0,2})x([1-9][0-9]?)")
_ARRAY = re.compile(r"(.+)\[([1-9][0-9]{0,8})?\]")
_TOKEN = re.compile(r"[(),]|[^(),\s]+")
_IGNORED_WORDS = {"memory", "calldata", "storage", "payable"}


class BadAbi(XchainError):
    pass


@dataclass(frozen=True)
class Type:
    kind: str  # uint, int, ufixed, fixed, address, bool, word (bytesN), bytes, string, array or tuple
    text: str
    size: int = 0  # bits; of an array, its length, or 0 if that is dynamic
    scale: int = 0
    members: tuple["Parameter", ...] = ()  # of an array, its one element

    @cached_property
    def dynamic(self) -> bool:
        unsized = self.kind in ("bytes", "string") or (self.kind == "array" and not self.size)
        return unsized or any(member.type.dynamic for member in self.members)

    @cached_property
    def head_size(self) -> int:
        if self.dynamic or not self.members:
            return 32
        return sum(member.type.head_size for member in self.members) * (self.size or 1)

    @property
    def hashed_in_topics(self) -> bool:
        return self.dynamic or bool(self.members)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type
    indexed: bool = False


@dataclass(frozen=True)
class Fragment:
    kind: str  # function, event or error
    name: str
    inputs: tuple[Parameter, ...]
    anonymous: bool = False

    @cached_property
    def signature(self) -> str:
        return f"{self.name}({','.join(parameter.type.text for parameter in self.inputs)})"

    @cached_property
    def selector(self) -> bytes:
        return keccak(self.signature.encode())[: 32 if self.kind == "event" else 4]

    @property
    def declaration(self) -> str:
        """The signature, with the places of an event's indexed parameters."""
        return f"{self.name}({','.join(p.type.text + ' indexed' * p.indexed for p in self.inputs)})"


def from_json(entry: Any) -> Fragment | None:
    """None for the entries that have no selector, such as a constructor."""
    if not isinstance(entry, dict):
        raise BadAbi("it is not an object")
    kind, name = entry.get("type", "function"), entry.get("name")
    if kind in ("constructor", "fallback", "receive"):
        return None
    if kind not in ("function", "event", "error"):
        raise BadAbi(f"its type is {one_line(kind, 40)!r}, not function, event or error")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise BadAbi("its name is no identifier" if name else "it has no name")
    inputs = _parameters(entry.get("inputs") or [], 0, event=kind == "event")
    anonymous = kind == "event" and entry.get("anonymous") is True
    if sum(parameter.indexed for parameter in inputs) > 3 + anonymous:
        raise BadAbi(f"{name} has more indexed parameters than a log has topics")
    return Fragment(kind, name, inputs, anonymous)


def _parameters(entries: Any, depth: int, *, event: bool = False) -> tuple[Parameter, ...]:
    if not isinstance(entries, list) or not all(
        isinstance(e, dict) and isinstance(e.get("type"), str) for e in entries
    ):
        raise BadAbi("its parameters are not a list of objects that each have a type")
    found: dict[str, Parameter] = {}
    for position, entry in enumerate(entries):
        name = entry.get("name")
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            name = f"arg{position}"
        while name in found:
            name += f"_{position}"
        indexed = event and entry.get("indexed") is True
        found[name] = Parameter(name, _type(entry["type"], entry.get("components"), depth), indexed)
    return tuple(found.values())


def _type(text: str, components: Any, depth: int) -> Type:
    if depth > MAX_DEPTH:
        raise BadAbi(f"a type is nested more than {MAX_DEPTH} deep")
    if len(text) < 300 and (array := _ARRAY.fullmatch(text)):
        element = _type(array[1], components, depth + 1)
        return Type("array", f"{element.text}[{array[2] or ''}]", int(array[2] or 0), members=(Parameter("", element),))
    if text == "tuple":
        if not (members := _parameters(components or [], depth + 1)):
            raise BadAbi("a tuple has no components")
        return Type("tuple", f"({','.join(member.type.text for member in members)})", members=members)
    text = _ALIASES.get(text, text)
    if text in ("bytes", "string", "address", "bool"):
        return Type(text, text, {"address": 160, "bool": 1}.get(text, 0))
    if text == "function":
        return Type("word", text, 192)
    if sized := _SIZED.fullmatch(text):
        kind, bits = sized[1] or sized[3], int(sized[2] or sized[4]) * (8 if sized[1] == "bytes" else 1)
        if bits <= 256 and bits % 8 == 0:
            return Type("word" if kind == "bytes" else kind, text, bits, int(sized[5] or 0))
    raise BadAbi(f"{one_line(text, 40)!r} is not an ABI type")


def from_text(text: str, kind: str = "function") -> Fragment:
    """From `transfer(address,uint256)`, or as in Solidity: `event Transfer(address indexed from, ...)`."""
    tokens = _TOKEN.findall(text)[::-1]
    try:
        if tokens[-1].lower() in ("function", "event", "error") and tokens[-2] != "(":
            kind = tokens.pop().lower()
        name = tokens.pop()
        if tokens.pop() != "(":
            raise IndexError
        inputs = _list_from_text(tokens, 0)
        if tokens and not (tokens[-1].isalpha() or tokens[-1] == ";"):  # modifiers and return types may follow
            raise IndexError
    except IndexError:
        raise BadAbi(f"{one_line(text, 80)!r} is not of the form name(type,type)") from None
    if "(" in text.partition(";")[2]:
        raise BadAbi(f"{one_line(text, 80)!r} holds more than one signature")
    kind = "event" if any(entry["indexed"] for entry in inputs) else kind
    fragment = from_json({"type": kind, "name": name, "inputs": inputs})
    assert fragment
    return fragment


def _list_from_text(tokens: list[str], depth: int) -> list[dict[str, Any]]:
    if depth > MAX_DEPTH:
        raise BadAbi(f"a type is nested more than {MAX_DEPTH} deep")
    entries: list[dict[str, Any]] = []
    if tokens[-1] == ")":
        tokens.pop()
        return entries
    while True:
        entry: dict[str, Any] = {"type": tokens.pop()}
        if entry["type"] == "(" or (entry["type"] == "tuple" and tokens.pop() == "("):
            entry["components"] = _list_from_text(tokens, depth + 1)
            entry["type"] = "tuple" + (tokens.pop() if tokens[-1].startswith("[") else "")
        words = []
        while (token := tokens.pop()) not in (",", ")"):
            words.append(token)
        names = [word for word in words if word != "indexed" and word not in _IGNORED_WORDS]
        if names[1:] or (names and (names[0] == "(" or _SIZED.fullmatch(names[0]) or names[0] == "address")):
            raise IndexError  # a comma is missing
        entries.append(entry | {"indexed": "indexed" in words, "name": "".join(names)})
        if token == ")":
            return entries
