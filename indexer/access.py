"""All that it takes to reach one chain's node, in a form that can be handed to a worker."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from indexer.jobs import Crew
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

    def take_turn(self, chain: Chain, source: Any, crew: Crew) -> None: ...


@dataclass
class Access:
    chain: Chain
    urls: list[str]
    largest_batch: int = LARGEST_BATCH
    token: str = field(default_factory=secrets.token_hex)  # workers read the chain's options anew for each

    def source(self, *, tries: int = retry.TRIES, urgent: bool = False) -> BlockSource:
        return self.node_source(tries=tries, urgent=urgent)

    def head_source(self) -> BlockSource:
        return self.source(tries=3, urgent=True)  # then the next poll tries

    def upkeep(self) -> Upkeep:
        return Rounds()

    def listeners(self, head: BlockSource, wake: Callable[[], None]) -> list[Callable[[threading.Event], None]]:
        """Loops that tell of new blocks, beside those for `--ws`."""
        return []

    def node_source(self, *, tries: int = retry.TRIES, urgent: bool = False) -> NodeSource:
        identity = Identity(self.chain.chain_id, self.chain.genesis_hash)
        limiter = RateLimiter(self.chain.pk, self.chain.rate_limit) if self.chain.rate_limit else None
        node = Node(identity, self.urls, limiter, largest_batch=self.largest_batch, tries=tries, urgent=urgent)
        return NodeSource(node, self.chain.waived)
