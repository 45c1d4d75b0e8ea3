"""Finds out which chain each URL serves, and remembers chains and their settings."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from django.utils import timezone

from indexer import stages
from indexer.access import Access
from indexer.evm import profiles
from indexer.evm.profiles import Profile
from indexer.evm.records import Check, Header
from indexer.models import CORE_TABLES, Chain
from indexer.node.endpoint import Endpoint
from indexer.node.errors import NodeError, Unusable, WrongChain
from indexer.node.identity import Identity, identify
from indexer.sources import BlockSource
from xchain.core import indexes, keys, retry
from xchain.core.database import exclusive, writing
from xchain.core.errors import XchainError
from xchain.core.redaction import redact

log = logging.getLogger(__name__)

BULK_TABLES = (*CORE_TABLES, *stages.TABLES)
_HOPELESS_TRIES = 3  # a mistyped URL should not take minutes to say so


@dataclass
class Choices:
    """What the operator said. Anything left out stays as remembered."""

    expected: Sequence[int] = ()  # chain ids
    unchecked: Mapping[int, Check] = field(default_factory=dict)
    reorg_limit: int | None = None
    rate_limit: int | None = None
    start: int | None = None
    skipped: Sequence[str] | None = None  # stages


def get(chain_id: int) -> Chain:
    if chain := Chain.objects.filter(chain_id=chain_id).first():
        return chain
    known = ", ".join(str(chain.chain_id) for chain in Chain.objects.all()) or "none"
    raise XchainError(f"chain {chain_id} is not in this database; it has: {known}")


def connect(urls: Sequence[str], choices: Choices, *, following: bool) -> list[Access]:
    """The chains behind `urls`. When `following`, the URLs replace the remembered ones, and all chains are returned."""
    urls = list(dict.fromkeys(urls))
    remembered = {url: chain for chain in Chain.objects.all() for url in chain.rpc_urls}
    found = _introduce(urls, remembered, patient=not following)
    for url, identity in found.items():
        _refuse_surprise(url, identity, remembered.get(url), choices.expected)
    served = {url: chain.chain_id for url, chain in remembered.items() if url in urls}
    served |= {url: identity.chain_id for url, identity in found.items()}
    ids = list(dict.fromkeys(served[url] for url in urls if url in served))
    if len(ids) > 1 and not following:
        raise XchainError(f"these URLs serve chains {' and '.join(map(str, ids))}; backfill takes one at a time")
    # With one chain, a silent URL is a stand-by for it. It is asked for its chain id before any use.
    urls_of = {id: [url for url in urls if served.get(url, ids[0] if len(ids) == 1 else None) == id] for id in ids}
    known = [chain.chain_id for chain in Chain.objects.all()]
    chosen = ids if urls else [id for id in known if id in (choices.expected or known)]
    if strays := set(choices.unchecked) - set(chosen):
        raise XchainError(f"--unchecked names chain {min(strays)}, which none of the URLs serves")
    with exclusive("chains"), writing():
        for chain_id in chosen:
            own = urls_of.get(chain_id, [])
            remember(chain_id, {url: found[url] for url in own if url in found}, own, choices, following)
    chains = Chain.objects.order_by("ordinal") if following else [get(chain_id) for chain_id in ids]
    return [Access(chain, urls_of.get(chain.chain_id) or chain.rpc_urls) for chain in chains if chain.rpc_urls]


def _introduce(urls: list[str], remembered: Mapping[str, Chain], *, patient: bool) -> dict[str, Identity]:
    found: dict[str, Identity] = {}
    for attempt in range(1, retry.TRIES + 1):
        errors: dict[str, NodeError] = {}
        for url in urls:
            try:
                if url not in found:
                    with closing(Endpoint(url)) as endpoint:
                        found[url] = identify(endpoint)
            except NodeError as error:
                errors[url] = error
        causes = "; ".join(f"{remembered.get(url, 'a new chain')}, at start: {error}" for url, error in errors.items())
        can_go_on = bool(found) or (not patient and any(url in remembered for url in urls))
        if not errors or (can_go_on and (attempt >= _HOPELESS_TRIES or errors.keys() <= remembered.keys())):
            if errors:
                log.warning("%s; going on without", causes)
            return found
        hopeless = attempt >= _HOPELESS_TRIES and all(isinstance(error, Unusable) for error in errors.values())
        if hopeless or attempt == retry.TRIES:
            break
        log.warning("%s; trying again", causes)
        time.sleep(retry.delay(attempt))
    raise NodeError(causes)


def _refuse_surprise(url: str, found: Identity, known: Chain | None, expected: Sequence[int]) -> None:
    if expected and found.chain_id not in expected:
        raise WrongChain(f"{redact(url)} serves {found}, and --chain names another")
    if known and known.chain_id != found.chain_id and not expected:
        raise WrongChain(
            f"{known}: {redact(url)} now serves {found}; nothing was written. "
            f"To index that as a chain of its own, add --chain {found.chain_id}"
        )


def remember(chain_id: int, found: Mapping[str, Identity], urls: list[str], choices: Choices, following: bool) -> Chain:
    everyone = list(Chain.objects.select_for_update(no_key=True))
    chain = next((chain for chain in everyone if chain.chain_id == chain_id), None)
    if chain is None:
        if len(everyone) >= keys.MAX_CHAINS:
            raise XchainError(f"chain {chain_id}: a database holds at most {keys.MAX_CHAINS} chains")
        chain = Chain(ordinal=max((other.ordinal for other in everyone), default=-1) + 1, chain_id=chain_id)
    before = _options(chain)
    for url, identity in found.items():
        if difference := Identity(chain_id, chain.genesis_hash).difference(identity):
            raise WrongChain(
                f"{chain}: {redact(url)} {difference}; nothing was written. If the chain has started over, "
                f"use a new database, or remove the old blocks with: xchain rollback --chain {chain_id} --to -1"
            )
        chain.genesis_hash = chain.genesis_hash or identity.genesis_hash
    for other in everyone:
        if other is not chain and found.keys() & other.rpc_urls:
            other.rpc_urls = [url for url in other.rpc_urls if url not in found]
            other.save(update_fields=["rpc_urls"])
    if urls and (following or not chain.rpc_urls):
        chain.rpc_urls = urls
    chain.unchecked = choices.unchecked.get(chain_id, chain.waived)
    for name in ("reorg_limit", "rate_limit", "start", "skipped"):
        if (value := getattr(choices, name)) is not None:
            setattr(chain, name, value)
    if following and chain.start is None:
        chain.start = 0
    chain.term += before != _options(chain)  # its leader starts again, with these
    chain.save()
    return chain


def _options(chain: Chain) -> list[object]:
    return [chain.rpc_urls, chain.unchecked, chain.reorg_limit, chain.rate_limit, chain.start, chain.skipped]


def note_head(chain: Chain, head: Header) -> None:
    """Record the node's head, and the profile that it shows."""
    profile = profiles.detect(head, chain.chain_id)
    if profile is Profile.ETHEREUM:
        profile = Profile(chain.profile)  # not every block of a chain shows its kind
    if (chain.head, chain.profile) != (head.number, profile):
        with writing():
            Chain.objects.filter(pk=chain.pk).update(
                head=head.number, head_time=min(head.timestamp, 2**63 - 1), head_seen_at=timezone.now(), profile=profile
            )
        chain.head, chain.profile = head.number, profile


def earliest(chain: Chain, source: BlockSource, head: int) -> int:
    if first := source.earliest(head):
        log.warning("%s: its source has no block below %d, so history starts there", chain, first)
    return first


def ensure_indexes() -> None:
    if absent := indexes.missing(BULK_TABLES):
        log.info("building %d indexes", len(absent))
        indexes.build(BULK_TABLES)
