"""What needs an operator. deploy/prometheus/rules.yml states the same rules for Prometheus."""

from collections.abc import Iterator
from typing import NamedTuple

from xchain.monitoring.overview import RECENT_MINUTES, Json, Overview

WARNING, CRITICAL = "warning", "critical"
LAG_BLOCKS = {CRITICAL: 100, WARNING: 10}
ERROR_RATE = {CRITICAL: 0.05, WARNING: 0.01}
FEWEST_TRIES = 20  # below this, a rate says nothing


class Condition(NamedTuple):
    name: str
    subject: str
    severity: str
    summary: str


def conditions(overview: Overview) -> list[Condition]:
    """Those that hold just now, the worst first."""
    found = [condition for chain in overview.chains for condition in _of_chain(overview, chain)]
    for stream in overview.xchain_replicas:
        found += _of_progress(stream["stream"], stream)
    for label in overview.dead_workers:
        found.append(Condition("worker_down", label, CRITICAL, f"the worker {label} has died, or hangs"))
    if overview.uses_broker and not overview.workers:
        found.append(Condition("no_workers", "", CRITICAL, "no worker is running, so listen does all jobs by itself"))
    return sorted(set(found), key=lambda condition: (condition.severity != CRITICAL, condition))


def _severity(value: float | None, limits: dict[str, float] | dict[str, int]) -> str | None:
    return next((severity for severity, limit in limits.items() if (value or 0) > limit), None)


def _of_progress(subject: str, state: Json) -> Iterator[Condition]:
    if state["halt"]:
        yield Condition("halt", subject, CRITICAL, f"{subject} is halted: {state['halt']}")
    elif severity := _severity(state["lag"], LAG_BLOCKS):
        yield Condition("lag", subject, severity, f"{subject} is {state['lag']} blocks behind")


def _of_chain(overview: Overview, chain: Json) -> Iterator[Condition]:
    subject = f"chain {chain['chain_id']}"
    # A backfill may end far below the head.
    yield from _of_progress(subject, chain if chain["leader"] == "live" else chain | {"lag": None})
    if chain["leader"] == "down":
        yield Condition("leader_down", subject, CRITICAL, f"{subject}: its leader has died, and none has taken over")
    elif chain["leader"] and chain["error"]:
        yield Condition("stalled", subject, WARNING, chain["error"])
    if count := chain["parked_count"]:
        first = chain["parked"][0]
        summary = f"{subject} has {count} parked; block {first['number']}: {first['reason']}"
        yield Condition("parked", subject, CRITICAL, summary)
    rate, tried = overview.error_rate(chain["chain_id"])
    if tried >= FEWEST_TRIES and (severity := _severity(rate, ERROR_RATE)):
        summary = f"{subject}: {rate:.1%} of node requests and jobs failed in the last {RECENT_MINUTES} minutes"
        yield Condition("error_rate", subject, severity, summary)
