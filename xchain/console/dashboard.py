"""What the dashboard shows."""

import math
from collections.abc import Iterator

from indexer.models import Reorg
from sync.evm.dataset import stream_of
from sync.records import Json
from xchain.console import halts, progress
from xchain.core import formats, metrics, spans
from xchain.core.charts import Chart
from xchain.monitoring import alerts
from xchain.monitoring.overview import Overview

_MINUTES = 30
_IN_STEP = 3  # blocks; a live chain's stages are always a little behind
_MOST_REORGS = 6
_TRUST = {
    "anchored": ("good", "A node says which chain is real."),
    "majority": ("good", "A majority of the sources must agree."),
    "quorum": ("good", "A quorum of the sources must agree."),
    "pinned": ("warn", "History leads to a trusted block. Later blocks rest on one source."),
}
_ONE_SOURCE = ("warn", "One source could make up a whole consistent chain.")


def context() -> Json:
    overview = Overview()
    told, followed = dict(overview.streams), any(p.role in ("run", "listen") for p in overview.live)
    chains = [_chain(state, overview) for state in overview.chains]
    of_chains = [_of_chain(chain, told.pop(chain["stream"], {})) for chain in chains]
    others = [
        own | {"stream": name, "halt": own.get("halt") and halts.of_stream(own["halt"]), "own_actions": True}
        for name, own in sorted(told.items())
    ]
    for stream in (streams := [*of_chains, *others]):
        stream["trust_tone"], stream["trust_means"] = _TRUST.get(stream.get("trust", ""), _ONE_SOURCE)
    return {
        "chains": chains,
        "streams": streams,
        "alerts": [alert._replace(summary=_brief(alert)) for alert in alerts.conditions(overview)],
        "followed": followed,
        "processes": overview.live,
        "dead_workers": overview.dead_workers,
        "has_workers": bool(overview.workers),
        "queues": overview.queues if overview.uses_broker else {},
        "reorgs": list(Reorg.objects.select_related("chain").order_by("-pk")[:_MOST_REORGS]),
    }


def _brief(alert: alerts.Condition) -> str:
    return f"{alert.subject} is halted" if alert.name == "halt" else alert.summary


def _of_chain(chain: Json, told: Json) -> Json:
    own = told | {"stream": chain["stream"], "height": chain["latest_indexed"]}
    return own | (chain["replica"] | {"lag": chain["lag"], "halt": chain["halt"]} if chain["replica"] else {})


def _chain(state: Json, overview: Overview) -> Json:
    indexed, gaps = spans.of_pairs(state["ranges"]), spans.of_pairs(state["gaps"])
    known = spans.merge([*indexed, *gaps])
    top = max(state["head"] or 0, known[-1][-1] if known else 0)
    whole = range(known[0].start if known else 0, top + 1)
    parked = spans.of(row["number"] for row in state["parked"])
    rows = list(_stages(state, whole, indexed))
    return state | {
        "stream": str(stream_of(state["chain_id"])),
        "halt": state["halt"] and halts.of_chain(state["halt"]),
        "condition": _condition(state, rows[0]["left"]),
        "whole": (whole.start, whole[-1]),
        "bar": progress.bar(whole, indexed=indexed, gap=gaps, parked=parked),
        "indexed_count": sum(map(len, indexed)),
        "gap_count": sum(map(len, gaps)),
        "gap_text": spans.describe(*gaps, most=3),
        "stages": rows,
        "stages_off": [name for name, stage in state["stages"].items() if not stage["on"]],
        "charts": _charts(overview.counts, state["chain_id"]),
    }


def _condition(state: Json, left: int) -> tuple[str, str]:
    if state["halt"]:
        return "bad", "Halted"
    if state["paused"]:
        return "warn", "Paused"
    if state["leader"] != "live":
        return ("bad", "Leader down") if state["leader"] else ("", "Not followed")
    if state["error"]:
        return "bad", "Stalled"
    return ("info", "Filling") if left > _IN_STEP or not state["ranges"] else ("good", "Live")


def _stages(state: Json, whole: range, indexed: list[range]) -> Iterator[Json]:
    done = {"blocks": indexed} | {
        name: spans.of_pairs(stage["ranges"]) for name, stage in state["stages"].items() if stage["on"]
    }
    for name, own in done.items():
        left = sum(map(len, spans.subtract(whole, own)))
        seconds = progress.seconds_left((state["chain_id"], name), left)
        unavailable = spans.of_pairs(state["stages"].get(name, {}).get("unavailable", ()))
        if not left or (own and left <= _IN_STEP and state["leader"] == "live" and not state["gaps"]):
            left, outlook = 0, "up to date"
        elif seconds and seconds < math.inf:
            outlook = f"about {formats.duration(max(seconds, 1))} left"
        else:
            working = state["leader"] == "live" and not state["halt"]
            outlook = "estimating…" if seconds is None and working else "not gaining" if working else "idle"
        yield {
            "name": name,
            "bar": progress.bar(whole, done=own, unavailable=unavailable),
            "percent": 100 * (len(whole) - left) // len(whole),
            "left": left,
            "outlook": outlook,
            "unavailable": sum(map(len, unavailable)),
        }


def _charts(counts: metrics.Reading, chain_id: int) -> list[Chart]:
    def chart(title: str, name: str, tone: str = "", **labels: str) -> Chart:
        points = [
            (
                formats.moment(60 * minute, "%H:%M"),
                counts.total(name, range(minute, minute + 1), chain=chain_id, **labels),
            )
            for minute in counts.last(_MINUTES)
        ]
        total = formats.compact(sum(value for _, value in points))
        return Chart(title, points, "a minute", tone, f"{total} in {_MINUTES} min")

    return [
        chart("Blocks indexed", "rows", table="block"),
        chart("Transactions indexed", "rows", table="transaction"),
        chart("Errors", "errors", "bad"),
    ]
