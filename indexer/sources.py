"""Where blocks come from. Ingest, history, reorgs and the stages' runner know no more of it than this."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from indexer.evm.errors import BlockError
from indexer.evm.records import Block, Header

S = TypeVar("S")


class Fetched(NamedTuple):
    number: int
    result: Block | BlockError
    size: int = 0  # bytes, as a node's JSON


class BlockSource(ABC):
    grows = False  # whether it may gain blocks below its earliest

    @abstractmethod
    def head(self) -> Header: ...

    @abstractmethod
    def head_number(self) -> int: ...

    @abstractmethod
    def header(self, number: int) -> Header | None:
        """None says nothing against a stored block."""

    @abstractmethod
    def earliest(self, head: int) -> int: ...

    @abstractmethod
    def blocks(self, numbers: Sequence[int]) -> Iterator[Fetched]:
        """Each has passed `checks.accept`. They come in order, but failures may come early."""

    def within(self, span: range) -> list[range]:
        """The parts of the span that are worth asking for."""
        return [span]

    def vouch_for(self, header: Header) -> None:  # noqa: B027
        """Raise unless the header is sound enough to remove blocks for."""

    @property
    def routes(self) -> int:
        """How many ways there are to ask. `fail_over` takes the next."""
        return 1

    @property
    def route(self) -> int:
        """Which of them is in use."""
        return 0

    def fail_over(self) -> None:  # noqa: B027
        pass

    def still_right(self, about: str) -> bool:
        """Whether what it has just said was of the right chain."""
        return True

    def adapt(self, stage: S) -> S:
        """The stage, as it runs on this source."""
        return stage
