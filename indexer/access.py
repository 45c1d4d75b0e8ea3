"""All that it takes to reach one chain's node, in a form that can be handed to a worker."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from indexer.models import Chain
from indexer.node.client import LARGEST_BATCH, Node
from indexer.node.identity import Identity
from indexer.node.limiter import RateLimiter
from indexer.node.source import NodeSource
from indexer.reconciliation import Rounds
from indexer.sources import BlockSource
from xchain.core import retry


class Upkeep(Protocol):
    """Work on what is stored already, for which the stages' thread finds time."""

    def take_turn(self, chain: Chain, source: Any) -> None: ...


@dataclass
class Access:
    chain: Chain
    urls: list[str]
    largest_batch: int = LARGEST_BATCH

    def __post_init__(self) -> None:
        self._limiter = RateLimiter(self.chain.rate_limit) if self.chain.rate_limit else None

    def source(self, *, tries: int = retry.TRIES, urgent: bool = False) -> BlockSource:
        return self.node_source(tries=tries, urgent=urgent)

    def upkeep(self) -> Upkeep:
        return Rounds()

    def listeners(self, head: BlockSource, wake: Callable[[], None]) -> list[Callable[[threading.Event], None]]:
        """Loops that tell of new blocks, beside those for `--ws`."""
        return []

    def node_source(self, *, tries: int = retry.TRIES, urgent: bool = False) -> NodeSource:
        identity = Identity(self.chain.chain_id, self.chain.genesis_hash)
        node = Node(identity, self.urls, self._limiter, largest_batch=self.largest_batch, tries=tries, urgent=urgent)
        return NodeSource(node, self.chain.waived)
