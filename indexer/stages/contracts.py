"""The contracts stage: finds which contracts are proxies, and for what. It waits for the chain's first ABI."""

import re
from collections.abc import Iterator

from django.conf import settings
from django.db.models import Min

from indexer import registry
from indexer.evm.hashes import keccak, selector
from indexer.models import Block, Chain, Contract, Log, ProxyLink, Transaction
from indexer.node.source import NodeSource
from indexer.node.state import State, number_in
from indexer.stages.base import Progress, Stage, forget_probes, recent_state
from xchain.core import bulk, keys

_IMPLEMENTATION_SLOT = int.from_bytes(keccak(b"eip1967.proxy.implementation")) - 1
_BEACON_SLOT = int.from_bytes(keccak(b"eip1967.proxy.beacon")) - 1
_UPGRADES = {keccak(b"Upgraded(address)"): "eip1967", keccak(b"BeaconUpgraded(address)"): "beacon"}
# EIP-1167 pushes an address of up to 20 bytes between these two pieces.
_CLONE = re.compile("363d3d373d3d3d363d(?:6[0-9a-f]|7[0-3])((?:..){1,20}?)5af43d82803e903d9160..57fd5bf3")
_CHORE_CONTRACTS = 500

Link = tuple[bytes, bytes, str, int]  # proxy, target, kind, block


class Contracts(Stage):
    name = "contracts"
    job_rows = {Block: 20_000, Transaction: 5000, Log: 20_000}

    def is_on(self, chain: Chain) -> bool:
        return bool(chain.abi_revision or settings.SOURCIFY_URL)

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        seen = active_addresses(chain, span)
        known = bulk.fetch(Contract, list(map(chain.address_key, seen)))
        new = {address: first for address, first in seen.items() if chain.address_key(address) not in known}
        rows, links = self.probe(chain, source, span, new) if new else ([], [])
        with self.committing(chain, span):
            present = bulk.fetch(Contract, list(map(chain.address_key, seen)), "first_block")
            bulk.insert(Contract, [row for row in rows if row[0] not in present])
            for key, (first,) in present.items():
                if seen[key[1:]] < first:
                    Contract.objects.filter(pk=key).update(first_block=seen[key[1:]])
            add_links(chain, [*_announced(chain, span), *links])

    def probe(
        self, chain: Chain, source: NodeSource, span: range, new: dict[bytes, int]
    ) -> tuple[list[bulk.Row], list[Link]]:
        return _probe(chain, recent_state(chain, source, span[-1]), new)

    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return Contract.objects.filter(chain=chain, read_at=None).exists()

    def do_chore(self, chain: Chain, source: NodeSource) -> None:
        unread = Contract.objects.filter(chain=chain, read_at=None).values_list("address", "first_block")
        if stale := dict(unread[:_CHORE_CONTRACTS]):
            rows, links = _probe(chain, recent_state(chain, source, max(stale.values())), stale)
            with self.committing(chain):
                for key, _, _, _, read_at, has_code in rows:
                    Contract.objects.filter(pk=key).update(read_at=read_at, has_code=has_code)
                add_links(chain, links)

    def unwind(self, chain: Chain, first: int) -> None:
        forget_probes(Contract, chain, first)
        orphaned = chain.links.filter(block__gte=first)
        if proxies := set(orphaned.values_list("proxy", flat=True)):
            orphaned.delete()
            registry.changed(chain, proxies)


def active_addresses(chain: Chain, span: range) -> dict[bytes, int]:
    """Whatever logged, or was sent a transaction with data, and the first block in which it did."""
    bounds = chain.bounds(span.start, span[-1])
    called = Transaction.objects.filter(pk__range=bounds, recipient__isnull=False).exclude(input=b"")
    seen: dict[bytes, int] = {}
    for rows in (called.values_list("recipient"), Log.objects.filter(pk__range=bounds).values_list("address")):
        for address, key in rows.annotate(first=Min("pk")):
            seen[address] = min(seen.get(address, keys.MAX_BLOCK), keys.block_of(key))
    return seen


def _announced(chain: Chain, span: range) -> Iterator[Link]:
    logs = Log.objects.filter(pk__range=chain.bounds(span.start, span[-1]), topic0__in=_UPGRADES).order_by("pk")
    for key, proxy, event, topic, data in logs.values_list("pk", "address", "topic0", "topic1", "data"):
        if target := _address(number_in(topic or data)):  # early proxies did not index it
            yield proxy, target, _UPGRADES[event], keys.block_of(key)


def _address(word: int | None) -> bytes | None:
    return word.to_bytes(20) if word and not word >> 160 else None


def _probe(chain: Chain, state: State, first_seen: dict[bytes, int]) -> tuple[list[bulk.Row], list[Link]]:
    """Contract rows, and the links from those addresses on. An implementation may be a proxy in its turn."""
    has_code: dict[bytes, bool] = {}
    links: list[Link] = []
    edge = list(first_seen)
    for _ in range(3):
        found: list[tuple[bytes, bytes | None, str]] = []
        for at in range(0, len(edge), 500):  # code is large
            some = edge[at : at + 500]
            for address, code in zip(some, state.codes(some), strict=True):
                has_code[address] = code != b""
                if code and (clone := _CLONE.match(code[:45].hex())):
                    found.append((address, bytes.fromhex(clone[1]).rjust(20, b"\0"), "eip1167"))
        others = sorted({address for address in edge if has_code[address]} - {link[0] for link in found})
        for slot, kind in ((_IMPLEMENTATION_SLOT, "eip1967"), (_BEACON_SLOT, "beacon")):
            found += [(a, _address(word), kind) for a, word in zip(others, state.slots(others, slot), strict=True)]
        beacons = sorted({target for _, target, kind in found if target and kind == "beacon"})
        answers = state.views([(beacon, selector("implementation()")) for beacon in beacons])
        found += [(b, _address(number_in(answer)), "eip1967") for b, answer in zip(beacons, answers, strict=True)]
        links += [(proxy, target, kind, state.block) for proxy, target, kind in found if target]
        edge = sorted({link[1] for link in links} - has_code.keys())
    rows = [(chain.address_key(a), chain.pk, a, first, state.block, has_code[a]) for a, first in first_seen.items()]
    return list(rows), links


def add_links(chain: Chain, links: list[Link]) -> None:
    if not links:
        return
    registry.lock_stage(chain, registry.DECODING)
    proxies = {link[0] for link in links}
    before = registry.links_from(chain, proxies)
    rows = [
        ProxyLink(chain=chain, proxy=proxy, target=target, kind=kind, block=at) for proxy, target, kind, at in links
    ]
    ProxyLink.objects.bulk_create(rows, 2000, ignore_conflicts=True)
    after = registry.links_from(chain, proxies)
    if moved := [p for p in proxies if [link.target for link in before[p]] != [link.target for link in after[p]]]:
        registry.changed(chain, moved)
