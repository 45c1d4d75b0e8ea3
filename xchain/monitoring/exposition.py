"""The overview in Prometheus's format."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from xchain.core import metrics
from xchain.monitoring import alerts
from xchain.monitoring.overview import RECENT_MINUTES, THROUGHPUT, Overview

Samples = Iterable[tuple[Mapping[str, object], float | None]]

_COUNTERS = {
    "node_requests": "Requests to nodes. A batch is one.",
    "jobs": "Jobs that were run, by Celery workers or locally.",
    "errors": "Failed node requests and jobs.",
    "retries": "Requests and blocks that were tried again.",
}
_HISTOGRAMS = {
    "job_seconds": "The time that a job takes.",
    "block_delay_seconds": "From a new block's timestamp to its commit.",
}
_OF_CHAINS = {
    "head_block": ("head", "The node's latest block, when last seen."),
    "indexed_block": ("latest_indexed", "The highest stored block."),
    "lag_blocks": ("lag", "How far that is below the head."),
    "lag_seconds": ("lag_seconds", "How much older it is than the head."),
    "parked_blocks": ("parked_count", "Blocks that keep failing."),
}


def _family(name: str, kind: str, meaning: str, samples: Samples) -> Metric:
    family = Metric(f"xchain_{name}", meaning, kind)
    _add(family, "_total" if kind == "counter" else "", samples)
    return family


def _add(family: Metric, suffix: str, samples: Samples) -> None:
    for labels, value in samples:
        if value is not None:
            family.add_sample(family.name + suffix, {name: str(text) for name, text in labels.items()}, float(value))


class Exposition(Collector):
    def __init__(self, overview: Overview) -> None:
        self._overview, self._counts = overview, overview.counts
        self._chains = [({"chain": chain["chain_id"]}, chain) for chain in overview.chains]

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        return itertools.chain(self._work(), self._times(), self._progress(), self._processes())

    def _work(self) -> Iterator[Metric]:
        counts, chains = self._counts, [labels for labels, _ in self._chains]
        for name, table in THROUGHPUT.items():
            for suffix, kind, when, minutes in (
                ("", "counter", "", None),
                ("_per_minute", "gauge", " in the last whole minute", counts.last(2)[:1]),
            ):
                samples = [(own, counts.total("rows", minutes, table=table, **own)) for own in chains]
                yield _family(name + suffix, kind, f"The {name} written{when}.", samples)
        for name, meaning in _COUNTERS.items():
            yield _family(name, "counter", meaning, counts.series(name))
        rates = [(own, self._overview.error_rate(own["chain"])) for own in chains]
        yield _family(
            "error_ratio", "gauge", f"The failed share of node requests and jobs over {RECENT_MINUTES} minutes.",
            ((own, rate if tried >= alerts.FEWEST_TRIES else None) for own, (rate, tried) in rates),
        )  # fmt: skip

    def _times(self) -> Iterator[Metric]:
        counts = self._counts
        for name, meaning in _HISTOGRAMS.items():
            family = _family(name, "histogram", meaning, ())
            for labels, buckets in counts.histograms(name):
                below = zip(metrics.BUCKETS, itertools.accumulate(buckets), strict=True)
                _add(family, "_bucket", ((labels | {"le": floatToGoString(bound)}, n) for bound, n in below))  # type: ignore[no-untyped-call]
                _add(family, "_count", [(labels, sum(buckets))])
                _add(family, "_sum", [(labels, counts.total(f"{name}_sum", None, **labels))])
            yield family
            yield _family(
                f"recent_{name}", "gauge", f"{meaning} Percentiles over {RECENT_MINUTES} minutes.",
                (
                    (labels | {"percentile": str(percent)}, metrics.quantile(buckets, percent / 100))
                    for labels, buckets in counts.histograms(name, counts.last(RECENT_MINUTES))
                    for percent in (50, 95, 99)
                ),
            )  # fmt: skip

    def _progress(self) -> Iterator[Metric]:
        chains, replicas = self._chains, {row["stream"]: row for row in self._overview.replicas}
        for name, (field, meaning) in _OF_CHAINS.items():
            yield _family(name, "gauge", meaning, ((own, chain[field]) for own, chain in chains))
        yield _family("reorgs", "counter", "Reorgs that were followed.", ((own, c["reorgs"]) for own, c in chains))
        gaps = ((own, sum(last - first + 1 for first, last in chain["gaps"])) for own, chain in chains)
        yield _family("missing_blocks", "gauge", "The blocks in gaps.", gaps)
        pending = (
            (own | {"stage": name}, stage["pending"])
            for own, chain in chains
            for name, stage in chain["stages"].items()
            if stage["on"]
        )
        yield _family("stage_pending_blocks", "gauge", "Indexed blocks that a stage has yet to do.", pending)
        yield _family("halted", "gauge", "1 while a chain is halted.", ((own, bool(c["halt"])) for own, c in chains))
        yield _family("stalled", "gauge", "1 while it has an error.", ((own, bool(c["error"])) for own, c in chains))
        leaders = ((own, chain["leader"] == "live") for own, chain in chains if chain["leader"])
        yield _family("leader_up", "gauge", "0 if its leader has died. Absent if it is not followed.", leaders)
        lags = (({"stream": name}, row["lag"]) for name, row in replicas.items())
        yield _family("replica_lag_blocks", "gauge", "How far a replica is behind its sources.", lags)
        halts = (({"stream": name}, bool(row["halt"])) for name, row in replicas.items())
        yield _family("replica_halted", "gauge", "1 while a replica is halted.", halts)

    def _processes(self) -> Iterator[Metric]:
        overview = self._overview
        subscribers = {name: told["subscriber_count"] for name, told in overview.streams.items()}
        depths = (({"queue": name}, depth) for name, depth in overview.queues.items())
        yield _family("queue_depth", "gauge", "Jobs that wait for a worker.", depths)
        live = len({process.label for process in overview.workers})
        yield _family("workers", "gauge", "Live Celery workers.", [({}, live)])
        slots = sum(process.details["slots"] for process in overview.workers)
        yield _family("worker_slots", "gauge", "The jobs that they can run at once.", [({}, slots)])
        yield _family("workers_down", "gauge", "Workers that died or hang.", [({}, len(overview.dead_workers))])
        yield _family(
            "workers_wanted", "gauge", "1 while a process has jobs for workers.", [({}, overview.uses_broker)]
        )
        roles = Counter(process.role for process in overview.live)
        yield _family("processes", "gauge", "Live processes.", (({"role": role}, n) for role, n in roles.items()))
        yield _family(
            "subscribers", "gauge", "A stream's subscribers.", (({"stream": s}, n) for s, n in subscribers.items())
        )
        firing = Counter((alert.name, alert.severity) for alert in alerts.conditions(overview))
        yield _family(
            "alerts", "gauge", "Alerts whose condition holds.",
            (({"name": name, "severity": severity}, n) for (name, severity), n in firing.items()),
        )  # fmt: skip
