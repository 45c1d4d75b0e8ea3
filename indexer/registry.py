"""Which ABI each contract decodes with: its own, and those of the implementations behind it."""

import secrets
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

from django.db.models import QuerySet

from indexer import signatures
from indexer.abi.files import Abi, fragments_of
from indexer.abi.interface import Interface
from indexer.abi.types import Fragment
from indexer.models import Chain, ContractAbi, ProxyLink, Redecode, Resend, SearchIndex
from xchain.core import bulk
from xchain.core.database import lock_until_commit, writing

DECODING = "decoding"  # the stage whose lock guards the registry
NO_ABI = Interface()

_LONGEST_PATH = 4  # links from a proxy to its code
_MOST_TARGETS = 64  # of one proxy: any contract can announce upgrades without end
_AT_ONCE = 5000
_MOST_CACHED = 50_000

_cache: dict[tuple[int, bytes], Interface] = {}  # by revision and address


def lock_stage(chain: Chain, stage: str) -> None:
    lock_until_commit(f"stage {chain.ordinal} {stage}")


def add(chain: Chain, address: bytes, abi: Abi, source: str, *, verified: bool) -> tuple[ContractAbi, bool]:
    """The contract's latest version, and whether it is new. Adding the same again changes nothing."""
    with writing():
        lock_stage(chain, DECODING)
        latest = chain.abis.filter(address=address).order_by("version").last()
        described = (abi.entries, abi.name, source, verified)
        if latest and (latest.abi, latest.name, latest.source, latest.verified) == described:
            return latest, False
        version = latest.version + 1 if latest else 1
        added = chain.abis.create(
            address=address, version=version, abi=abi.entries, name=abi.name, source=source, verified=verified
        )
        signatures.add(fragments_of(abi.entries), "abi")
        changed(chain, [address])
    return added, True


def changed(chain: Chain, addresses: Iterable[bytes]) -> None:
    """Have these contracts, and the proxies before them, decoded again. The caller holds the decoding stage's lock."""
    affected = edge = set(addresses)
    for _ in range(_LONGEST_PATH):
        edge = {proxy for (proxy,) in _among(chain.links.values_list("proxy"), "target", edge)} - affected
        affected = affected | edge
    if chain.indexed(DECODING):
        Redecode.objects.bulk_create(
            [Redecode(chain=chain, address=address) for address in sorted(affected)],
            _AT_ONCE,
            update_conflicts=True,
            unique_fields=["chain", "address"],
            update_fields=["next_block"],
        )
    if SearchIndex.objects.filter(chain=chain).exists():
        # As new rows, so that a job on the old ones cannot tick them off.
        bulk.delete(Resend, list(_among(chain.resends.values_list("pk", flat=True), "address", affected)))
        Resend.objects.bulk_create([Resend(chain=chain, address=address) for address in sorted(affected)], _AT_ONCE)
    chain.abi_revision = secrets.randbits(62) + 1
    chain.save(update_fields=["abi_revision"])


def links_from(chain: Chain, addresses: Collection[bytes]) -> dict[bytes, list[ProxyLink]]:
    """For each address, the links that lead on from it: the latest first, and each followed to its end."""
    direct: dict[bytes, dict[bytes, ProxyLink]] = {}
    edge = set(addresses)
    for _ in range(_LONGEST_PATH):
        direct |= {address: {} for address in edge}
        # Sorted here, or SQLite reads all links by the index on blocks.
        for link in sorted(_among(chain.links.all(), "proxy", edge), key=lambda link: (-link.block, -link.pk)):
            direct[link.proxy].setdefault(link.target, link)
        edge = {target for address in edge for target in list(direct[address])[:_MOST_TARGETS]} - direct.keys()

    def walk(start: bytes) -> list[ProxyLink]:
        found: dict[bytes, ProxyLink] = {}
        waiting = list(direct[start].values())[::-1]
        while waiting and len(found) < _MOST_TARGETS:
            if (link := waiting.pop()).target not in (start, *found):
                found[link.target] = link
                waiting += list(direct.get(link.target, {}).values())[::-1]
        return list(found.values())

    return {address: walk(address) for address in addresses}


def registered(chain: Chain, addresses: Collection[bytes]) -> dict[bytes, int]:
    """The key of the latest version, for those that have an ABI of their own."""
    return dict(_among(chain.abis.order_by("version").values_list("address", "pk"), "address", addresses))


def interfaces(chain: Chain, addresses: Iterable[bytes]) -> dict[bytes, Interface]:
    """As of `chain.abi_revision`. A contract that has no ABI gets NO_ABI."""
    revision = chain.abi_revision
    found = {address: _cache.get((revision, address)) if revision else NO_ABI for address in addresses}
    if absent := [address for address, interface in found.items() if interface is None]:
        sources = {a: [a, *(link.target for link in links)] for a, links in links_from(chain, absent).items()}
        latest = registered(chain, {address for own in sources.values() for address in own})
        if len(_cache) > _MOST_CACHED:
            _cache.clear()
        for address, own in sources.items():
            used = tuple(latest[source] for source in own if source in latest)
            found[address] = _cache[revision, address] = _combined(revision, used) if used else NO_ABI
    return {address: interface or NO_ABI for address, interface in found.items()}


@lru_cache(1024)
def _combined(revision: int, abis: tuple[int, ...]) -> Interface:
    """Shared, so that a thousand clones hold one copy."""
    entries = dict(ContractAbi.objects.filter(pk__in=abis).values_list("pk", "abi"))
    fragments: list[Fragment] = [fragment for pk in abis for fragment in fragments_of(entries[pk])]
    return Interface(fragments)


def _among(rows: QuerySet[Any, Any], column: str, values: Collection[bytes]) -> Iterable[Any]:
    listed = list(values)
    for at in range(0, len(listed), _AT_ONCE):
        yield from rows.filter(**{f"{column}__in": listed[at : at + _AT_ONCE]})
