"""Which worker takes which job. Workers publish their scope and queues in the database, and jobs are sent to fit."""

import hashlib
from collections import Counter
from collections.abc import Collection

import msgspec

from indexer.jobs.job import HASHING, HEAD, HISTORY
from xchain.core import installation, keys, presence, spans

ROLE = "worker"
QUEUES = ("blocks", "backfill", "transactions", "traces", "hashing")
_QUEUE_OF = {HEAD: "blocks", HISTORY: "backfill", "traces": "traces", HASHING: "hashing"}


def queue_of(kind: str) -> str:
    return _QUEUE_OF.get(kind, "transactions")


class Scope(msgspec.Struct, frozen=True):
    """What is empty does not limit."""

    chains: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()
    first: int = 0
    last: int = keys.MAX_BLOCK

    @property
    def blocks(self) -> range:
        return range(self.first, self.last + 1)

    def queues(self, among: Collection[str]) -> dict[str, str]:
        """The broker's name for each queue. Workers of one scope share theirs."""
        suffix = "" if self == Scope() else "." + hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:8]
        wanted = set(map(queue_of, self.kinds)) or QUEUES
        return {name: f"{installation.name()}.{name}{suffix}" for name in QUEUES if name in among and name in wanted}


class Offer(msgspec.Struct):
    """What a worker process says of itself."""

    scope: Scope
    queues: dict[str, str]
    slots: int


class Lanes:
    """The queues that live workers have for one chain."""

    def __init__(self, chain_id: int) -> None:
        offers = (
            msgspec.convert(own, Offer) for own in presence.live().filter(role=ROLE).values_list("details", flat=True)
        )
        self._offers = [offer for offer in offers if not offer.scope.chains or str(chain_id) in offer.scope.chains]
        self.slots = sum(offer.slots for offer in self._offers)

    def _taking(self, kind: str) -> list[Offer]:
        return [o for o in self._offers if queue_of(kind) in o.queues and (not o.scope.kinds or kind in o.scope.kinds)]

    def slots_for(self, kind: str, span: range | None) -> Counter[str]:
        """By queue. A job without blocks goes only to workers that take any."""
        slots: Counter[str] = Counter()
        for offer in self._taking(kind):
            if span.start in offer.scope.blocks if span else offer.scope.blocks == Scope().blocks:
                slots[offer.queues[queue_of(kind)]] += offer.slots
        return slots

    def rivals(self, queue: str) -> set[str]:
        """The queues whose jobs take up the workers of this one."""
        return {name for offer in self._offers if queue in offer.queues.values() for name in offer.queues.values()}

    def cut(self, kind: str, free: list[range]) -> list[range]:
        """So that no part crosses the edge of a worker's range."""
        edges = sorted({0, keys.MAX_BLOCK + 1}.union(*((o.scope.first, o.scope.last + 1) for o in self._taking(kind))))
        return [part for zone in map(range, edges, edges[1:]) for part in spans.intersect(free, [zone])]
