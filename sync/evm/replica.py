"""Sets up replicas of EVM chains, and hands them to the indexer."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from indexer import chains, leadership, stages, store
from indexer.access import Access
from indexer.backfill import backfill
from indexer.chains import Choices
from indexer.models import Chain
from indexer.node.endpoint import Endpoint
from indexer.node.identity import identify
from sync.client.listener import Listener
from sync.client.peer import Peer
from sync.errors import Refused, Unreachable
from sync.evm import replication
from sync.evm.authority import Authority
from sync.evm.dataset import stream_of
from sync.evm.notes import Notes
from sync.evm.source import ReplicaSource
from sync.models import Replication
from sync.records import EVM, Json
from xchain.core import retry
from xchain.core.database import exclusive, writing
from xchain.core.errors import XchainError
from xchain.core.redaction import redact

log = logging.getLogger(__name__)

_TRIES = 4


@dataclass
class Trust:
    """What the operator said. Anything left out stays as remembered."""

    sources: Sequence[str]
    anchors: Sequence[str] = ()
    pinned: tuple[int, bytes] | None = None


@dataclass
class ReplicaAccess(Access):
    """`urls` is the anchor, if there is one."""

    checkpoints: dict[int, bytes] = field(default_factory=dict)

    def source(self, *, tries: int = _TRIES, urgent: bool = False) -> ReplicaSource:
        anchor = self.node_source(tries=tries, urgent=urgent) if self.urls else None
        return ReplicaSource(Authority(self.chain, anchor, self.checkpoints), 1 if urgent else tries)

    def upkeep(self) -> Notes:
        return Notes()

    def listeners(self, head: ReplicaSource, wake: Callable[[], None]) -> list[Callable[[threading.Event], None]]:  # type: ignore[override]
        def hear(url: str, event: Json, size: int) -> None:
            if event["type"] == "up":
                head.authority.came_back(url)
            wake()

        urls = Replication.objects.get(chain=self.chain).sources
        return [Listener(Peer(url, stream_of(self.chain.chain_id)), partial(hear, url)).run for url in urls]


def connect(trust: Trust, choices: Choices) -> list[ReplicaAccess]:
    """The chains that the sources serve, as far as `choices` wants them."""
    urls = list(dict.fromkeys(url.rstrip("/") for url in trust.sources))
    served = _discover(urls, choices.expected)
    anchors = {identify(Endpoint(url)).chain_id: url for url in trust.anchors}
    if strays := anchors.keys() - served.keys():
        raise XchainError(
            f"the anchor {redact(anchors[min(strays)])} serves chain {min(strays)}, which is not replicated"
        )
    if strays := choices.unchecked.keys() - served.keys():
        raise XchainError(f"--unchecked names chain {min(strays)}, which is not replicated")
    if trust.pinned and len(served) > 1:
        raise XchainError("--trusted-block is of one chain, and the sources serve several; add --chain ID")
    with exclusive("chains"), writing():
        for chain_id, own in served.items():
            _remember(chain_id, own, anchors.get(chain_id), trust.pinned, choices)
    return [access for access in remembered() if access.chain.chain_id in served]


def _discover(urls: list[str], wanted: Sequence[int]) -> dict[int, list[str]]:
    """A source that is silent may serve any chain, so it counts in every majority."""
    catalogs: dict[str, set[int]] = {}
    errors: dict[str, XchainError] = {}
    for url in urls:
        try:
            listed = (Peer(url, stream_of(0)).get("/catalog") or {})["databases"]
            catalogs[url] = {
                int(row["coin"]) for row in listed if row["dbType"] == EVM and 0 <= int(row["coin"]) < 2**256
            }
        except (Refused, Unreachable) as error:
            errors[url] = error
        except (KeyError, TypeError, ValueError):
            errors[url] = Refused("it is not a sync server")
    known = [own.chain.chain_id for own in Replication.objects.all() if set(own.sources) & errors.keys()]
    # What only a minority lists is not taken, or one liar could add chains at will.
    common = [
        id for id in set().union(*catalogs.values()) if sum(id in own for own in catalogs.values()) * 2 > len(catalogs)
    ]
    causes = "".join(f"; {redact(url)}: {error}" for url, error in errors.items())
    if missing := set(wanted) - set(known).union(*catalogs.values()):
        raise XchainError(f"no source serves chain {min(missing)}{causes}")
    if not (ids := sorted(set(wanted) or {*common, *known})):
        raise XchainError(f"the sources have no EVM chain in common. XChain's databases need HUB_API_HOST{causes}")
    if errors:
        log.warning("going on, though not all sources answer%s", causes)
    return dict.fromkeys(ids, urls)


def _remember(
    chain_id: int, urls: list[str], anchor: str | None, pinned: tuple[int, bytes] | None, choices: Choices
) -> None:
    if Chain.objects.filter(chain_id=chain_id).exclude(rpc_urls=[]).exists():
        raise XchainError(
            f"this database indexes chain {chain_id} from a node, so it cannot be a "
            "replica of it; nothing was changed. "
            "Give the replica its own XCHAIN_HOME or DATABASE_URL"
        )
    chain = chains.remember(chain_id, {}, [], choices, following=True)
    own = Replication.objects.filter(chain=chain).first() or Replication(chain=chain)
    if own.sources != urls and not own.active and own.sources:
        Chain.objects.filter(pk=chain.pk).update(halt="")  # the halt was about other sources
    if (own.sources, own.anchor) != (urls, anchor or own.anchor):
        leadership.restart(chain)
    own.sources, own.anchor = urls, anchor or own.anchor
    own.dropped = {url: cause for url, cause in own.dropped.items() if url in urls}
    if pinned:
        if store.known_hash(chain, pinned[0]) not in (None, pinned[1]):
            raise XchainError(
                f"{chain} has another block {pinned[0]} than --trusted-block; roll back to below it first"
            )
        own.pinned_number, own.pinned_hash = pinned
    own.save()


def remembered() -> list[ReplicaAccess]:
    """A chain that has been given a node since is no longer a replica."""
    with writing():
        Replication.objects.exclude(chain__rpc_urls=[]).delete()
    return list(map(_access, Replication.objects.select_related("chain").order_by("chain")))


def _access(own: Replication) -> ReplicaAccess:
    return ReplicaAccess(own.chain, [own.anchor] if own.anchor else [])


def reach(chain: Chain) -> Access | None:
    """The way to a chain's node, or else to its sources."""
    if chain.rpc_urls:
        return Access(chain, chain.rpc_urls)
    if not (own := Replication.objects.filter(chain=chain).first()):
        return None
    own.chain = chain
    return _access(own)


def warn(access: ReplicaAccess) -> None:
    if replication.trust(Replication.objects.get(chain=access.chain)) == "trusted":
        log.warning("SECURITY: %s trusts a single source, which could make up a whole consistent chain. "
                    "Add sources, --anchor URL or --trusted-block", access.chain)  # fmt: skip


def replicate(access: ReplicaAccess, workers: int | None) -> range:
    chain, notes, authority = access.chain, Notes(), access.source().authority
    chosen = stages.chosen(chain.skipped)
    for attempt in range(1, retry.TRIES + 1):
        span = backfill(access, chain.start or None, None, chosen, workers)
        before = chain.abi_revision, chain.progress()
        try:
            if chosen:
                notes.copy(chain, authority)
        except store.Overtaken:
            if attempt < retry.TRIES:
                continue
            raise XchainError(f"{chain}: its sources keep changing their blocks") from None
        if before == (chain.abi_revision, chain.progress()):  # else the notes have given the stages more to do
            break
    return span
