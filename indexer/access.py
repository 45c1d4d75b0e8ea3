"""All that it takes to reach one chain's node, in a form that can be handed to a worker."""

from dataclasses import dataclass

from indexer.models import Chain
from indexer.node.client import LARGEST_BATCH, Node
from indexer.node.identity import Identity
from indexer.node.limiter import RateLimiter
from indexer.node.source import NodeSource
from xchain.core import retry


@dataclass
class Access:
    chain: Chain
    urls: list[str]
    largest_batch: int = LARGEST_BATCH

    def __post_init__(self) -> None:
        self._limiter = RateLimiter(self.chain.rate_limit) if self.chain.rate_limit else None

    def source(self, *, tries: int = retry.TRIES, urgent: bool = False) -> NodeSource:
        identity = Identity(self.chain.chain_id, self.chain.genesis_hash)
        node = Node(identity, self.urls, self._limiter, largest_batch=self.largest_batch, tries=tries, urgent=urgent)
        return NodeSource(node, self.chain.waived)
