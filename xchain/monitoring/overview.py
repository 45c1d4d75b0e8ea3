"""The state of the whole installation at one moment."""

from collections import Counter
from typing import Any

from indexer.jobs import claims, lanes
from sync import standing
from sync.client.reports import describe_halt
from sync.evm import replication
from sync.evm.dataset import stream_of
from xchain.core import metrics, presence
from xchain.core.database import snapshot
from xchain.core.models import Process

Json = dict[str, Any]

RECENT_MINUTES = 5
THROUGHPUT = {"blocks": "block", "transactions": "transaction", "logs": "log", "traces": "trace"}  # and their tables


class Overview:
    def __init__(self) -> None:
        with snapshot():
            self.chains = replication.of_all()
            self.live, silent = list(presence.live().order_by("role", "label")), list(presence.silent())
            waiting = Counter(map(lanes.queue_of, claims.alive().filter(worker="").values_list("kind", flat=True)))
            self.counts = metrics.Reading()
        self.streams = standing.of_all(self.live)
        self.queues = {name: waiting[name] for name in lanes.QUEUES}
        self.workers = [process for process in self.live if process.role == lanes.ROLE]
        self.dead_workers = sorted({p.label for p in silent if p.role == lanes.ROLE and not self._replaced(p)})
        self.uses_broker = any(process.details.get("broker") for process in self.live)

    def _replaced(self, dead: Process) -> bool:
        """By a process that has started since, on its host and for its queues."""
        return any(
            all(other.details[key] == dead.details[key] for key in ("host", "queues"))
            and other.details["started"] > dead.seen_at.timestamp()
            for other in self.workers
        )

    @property
    def xchain_replicas(self) -> list[Json]:
        return [
            {"stream": name, "lag": told["lag"], "halt": told["halt"] and describe_halt(name, told["halt"])}
            for name, told in self.streams.items()
            if "sources" in told
        ]

    @property
    def replicas(self) -> list[Json]:
        of_chains = [
            {"stream": str(stream_of(chain["chain_id"])), "lag": chain["lag"], "halt": chain["halt"]}
            for chain in self.chains
            if chain["replica"]
        ]
        return [*of_chains, *self.xchain_replicas]

    def error_rate(self, chain_id: int) -> tuple[float, float]:
        """Of late: the failed share of node requests and jobs, and their number."""
        counts, recent = self.counts, self.counts.last(RECENT_MINUTES)
        tried = counts.total("node_requests", recent, chain=chain_id) + counts.total("jobs", recent, chain=chain_id)
        return min(counts.total("errors", recent, chain=chain_id) / max(tried, 1), 1), tried
