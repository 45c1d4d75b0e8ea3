"""The home page, and search."""

from collections.abc import Callable
from typing import Any

from django.http import QueryDict

from explorer_api import statistics
from explorer_api.coverage import coverage
from explorer_api.pages import notes
from explorer_api.presenters import Json
from explorer_api.views import blocks
from explorer_api.views import search as searching
from indexer.models import Chain
from indexer.models.statistics import PERIODS
from indexer.stages.statistics import Statistics
from xchain.core import formats
from xchain.core.charts import Chart

_LATEST = 8
_FEWEST_BARS, _MOST_BARS = 12, 30
_LABELS = {"minute": "%H:%M", "hour": "%b %d %H:%M", "day": "%b %d"}
_KINDS = ("blocks", "transactions", "addresses", "tokens", "contracts", "signatures", "logs")


def home(chain: Chain, query: QueryDict) -> Json:
    period = str(query["period"]) if query.get("period") in PERIODS else "minute"
    latest = blocks.blocks(chain, limit=_LATEST, order="desc")["results"]
    points, _ = statistics.series(chain, period, limit=_MOST_BARS)
    return {
        "updates": True,
        "period": period,
        "periods": list(PERIODS),
        "blocks": latest,
        "transactions": blocks.transactions(chain, limit=_LATEST, order="desc")["results"],
        "charts": _charts(points, period) if points else [],
        "note": notes.of_stage(chain, coverage(chain, Statistics.name), "Statistics"),
    } | _pace(latest)


def _pace(latest: list[Json]) -> Json:
    run = [block for at, block in enumerate(latest) if block["number"] == latest[0]["number"] - at]
    if len(run) < 2 or (seconds := run[0]["timestamp"] - run[-1]["timestamp"]) <= 0:
        return {}
    return {
        "measured": len(run) - 1,
        "block_time": formats.compact(seconds / (len(run) - 1)),
        "rate": formats.compact(sum(block["transaction_count"] for block in run[:-1]) / seconds),
    }


def _charts(points: list[Json], period: str) -> list[Chart]:
    step, known = PERIODS[period], {point["start"]: point for point in points}
    count = min(max((max(known) - min(known)) // step + 1, _FEWEST_BARS), _MOST_BARS)
    starts = [start for start in range(max(known) - (count - 1) * step, max(known) + 1, step) if start >= 0]

    def chart(title: str, name: str, unit: str, size: int, total: Callable[[list[float]], str]) -> Chart:
        values = [None if (raw := known.get(start, {}).get(name)) is None else int(raw) / size for start in starts]
        labels = [formats.moment(start, _LABELS[period]) for start in starts]
        present = [value for value in values if value is not None]
        return Chart(title, list(zip(labels, values, strict=True)), unit, headline=total(present) if present else "")

    each = f"{'an' if period == 'hour' else 'a'} {period}"
    return [
        chart("Transactions", "transactions", each, 1, lambda all: f"{formats.compact(sum(all))} in all"),
        chart("Active addresses", "active_addresses", each, 1, lambda all: f"{formats.compact(max(all))} at most"),
        chart("Mean gas price", "gas_price_mean", "gwei", 10**9, lambda all: f"{formats.compact(all[-1])} gwei"),
    ]


def search(chain: Chain, query: QueryDict) -> Json | str:
    if not (text := query.get("q", "").strip()):
        return {"q": ""}
    found: dict[str, Any] = searching.search(chain, **searching.SearchParameters.read({"q": text}))
    if found["addresses"]:
        return f"{'token' if found['tokens'] else 'address'}/{found['addresses'][0]}"
    if found["blocks"] and text.lstrip("#").replace(",", "").lstrip("0") == str(found["blocks"][0]["number"] or ""):
        return f"block/{found['blocks'][0]['number']}"
    for kind, page, key in (("blocks", "block", "number"), ("transactions", "tx", "hash")):
        if found[kind] and found[kind][0]["hash"][2:] == text.lower().removeprefix("0x"):
            return f"{page}/{found[kind][0][key]}"
    note = notes.of_stage(chain, found["coverage"], "Names and events")
    return found | {"q": text, "anything": any(found[kind] for kind in _KINDS), "note": note}
