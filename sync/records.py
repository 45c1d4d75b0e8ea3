"""What the engine and its datasets say to each other."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeGuard

import msgspec

from xchain.core.errors import XchainError

EXTENSION = 1  # the version of what two xchain processes add to xchain-sync's protocol
DB_TYPES = ("indexer", "decoder")  # XChain's
EVM = "evm"
MAX_HEIGHT = 2**53

Json = dict[str, Any]
Row = tuple[Any, ...]


class Stream(NamedTuple):
    db_type: str
    chain: str
    network: str

    def __str__(self) -> str:
        return "/".join(self)

    @classmethod
    def parse(cls, text: str) -> "Stream":
        if not (found := re.fullmatch(rf"({'|'.join((*DB_TYPES, EVM))})/([\w.-]+)/([\w.-]+)", text, re.ASCII)):
            raise XchainError(f"{text!r} is not a stream, such as indexer/bitcoin/mainnet or evm/1/main")
        return cls(*found.groups())

    @property
    def fields(self) -> Json:
        return {"chain": self.chain, "network": self.network, "dbType": self.db_type}


class Mark(msgspec.Struct, frozen=True):
    """Which block stands at a height. Forks can share all hashes, so `identity` covers time and transactions too."""

    height: int = msgspec.field(name="block_index")
    time: int | None = msgspec.field(name="block_time")
    hashes: dict[str, str | None]
    identity: str | None = None  # None where the transactions are not known

    @classmethod
    def of(cls, height: int, time: int | None, hashes: dict[str, str | None], transactions: list[str | None]) -> "Mark":
        preimage = msgspec.json.encode([height, time, *hashes.values(), transactions])
        return cls(height, time, hashes, hashlib.sha256(preimage).hexdigest())

    def differences(self, other: "Mark") -> list[Json]:
        pairs = {"block_index": (self.height, other.height), "block_time": (self.time, other.time)}
        named: dict[str, Any] = pairs | {name: (value, other.hashes.get(name)) for name, value in self.hashes.items()}
        if self.identity and other.identity:
            named["identity"] = (self.identity, other.identity)
        return [{"field": name, "a": a, "b": b} for name, (a, b) in named.items() if a != b]


class Part(NamedTuple):
    """Some rows of one table, with values as they are on the wire."""

    section: str
    table: str
    columns: tuple[str, ...]
    rows: list[Row]

    def column(self, name: str) -> list[Any]:
        """Nulls, if the table lacks it."""
        if name not in self.columns:
            return [None] * len(self.rows)
        at = self.columns.index(name)
        return [row[at] for row in self.rows]

    def objects(self) -> list[Json]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


@dataclass
class Document:
    """A snapshot or page: fields, then sections of tables. `parts` can be read once."""

    fields: Json
    parts: Iterable[Part]
    sections: tuple[str, ...] = ("tables",)
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Update:
    """Blocks `first` to `last`, from events or a snapshot."""

    first: int
    last: int
    parts: Iterable[Part]
    settled: bool = True  # `last` was the source's tip, so rows that change in place are as of that block
    parent: str | None = None  # the identity of the block before, if the source says
    state_hash: str | None = None
    mark: Mark | None = None  # of `last`, if an event announced it
    size: int = 0


@dataclass
class Claim:
    """What one side holds for some blocks, without anything that is local to a source."""

    mark: Mark
    fixed: Mapping[str, object] = field(default_factory=dict)  # a digest for each table
    changing: Mapping[str, object] = field(default_factory=dict)  # the same, for tables that change in place
    compared_rows: bool = True

    def differences(self, other: "Claim", *, changing: bool = True) -> list[Json]:
        found = self.mark.differences(other.mark)
        if found or not (self.compared_rows and other.compared_rows):
            return found
        a, b = ({**claim.fixed, **(claim.changing if changing else {})} for claim in (self, other))
        return [{"field": t, "a": a.get(t), "b": b.get(t)} for t in sorted({*a, *b}) if a.get(t) != b.get(t)]


@dataclass(frozen=True)
class Question:
    """Asks for digests of whole tables. The salt is drawn after the rows are in, so none can be made to collide."""

    tables: tuple[str, ...] | None = None  # None for all that sources must agree on
    salt: str = field(default_factory=lambda: secrets.token_hex(16))


class State(NamedTuple):
    tip: Mark | None
    source: str | None  # whose rows these are
    halt: Json | None


def mark_fields(mark: Mark | None, hash_names: Iterable[str]) -> Json:
    """As a status gives them."""
    hashes = mark.hashes if mark else dict.fromkeys(hash_names)
    return {"block_height": mark and mark.height, "block_time": mark and mark.time} | hashes


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def is_height(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < MAX_HEIGHT
