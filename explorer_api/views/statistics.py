"""Statistics by minute, hour and day."""

from typing import Any

from rest_framework import serializers

from explorer_api import shapes
from explorer_api import statistics as queries
from explorer_api.coverage import EVERYTHING, coverage
from explorer_api.parameters import DEFAULT_LIMIT, MAX_LIMIT, HexField, OrderedPage, Parameters
from explorer_api.presenters import Json
from explorer_api.shapes import AMOUNT, INTEGER, NUMBER, nullable
from explorer_api.views.base import route
from indexer.models import Chain
from indexer.models.statistics import PERIODS
from indexer.stages.statistics import Statistics
from indexer.tally import LATEST_TIME

_BUCKET = shapes.record(
    "Bucket",
    {
        "start": INTEGER | {"description": "Unix seconds."},
        "first_block": INTEGER,
        "last_block": INTEGER,
        "complete": shapes.BOOLEAN | {"description": "Whether all its blocks, and one on either side, are counted."},
    },
)
_POINT = shapes.extended(
    "Statistics",
    _BUCKET,
    {
        "blocks": INTEGER,
        "transactions": INTEGER,
        "transactions_per_second": nullable(NUMBER),
        "active_addresses": INTEGER,
        "logs": INTEGER,
        "gas_used": AMOUNT,
        "gas_limit": AMOUNT,
        **dict.fromkeys(["gas_price_min", "gas_price_mean", "gas_price_max", "base_fee_mean"], nullable(AMOUNT)),
        "block_time": nullable(NUMBER),
    },
)
_LOG_COUNT = shapes.extended("LogCount", _BUCKET, {"logs": INTEGER})
_EVENT_COUNT = shapes.record(
    "EventCount",
    {"address": shapes.ADDRESS, "topic0": nullable(shapes.HASH), "signature": nullable(shapes.TEXT), "logs": INTEGER},
)
_RANKING = shapes.record(
    None, {"bucket": nullable(_BUCKET), "results": shapes.array(_EVENT_COUNT), "coverage": shapes.COVERAGE}
)


def _time(help_text: str) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=LATEST_TIME, required=False, help_text=help_text)


class _OfPeriod(Parameters):
    period = serializers.ChoiceField(list(PERIODS), default="day", help_text="The length of a bucket.")


class SeriesParameters(_OfPeriod, OrderedPage):
    since = _time("From the bucket that holds this Unix time.")
    until = _time("Up to the bucket that holds this Unix time.")
    cursor = _time("From `next`.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("since", 0) > attrs.get("until", LATEST_TIME):
            raise serializers.ValidationError({"since": ["It is after until."]})
        return attrs


class LogSeriesParameters(SeriesParameters):
    address = HexField(20, help_text="The contract.")
    topic0 = HexField(32, required=False, help_text="Only this event.")


class RankingParameters(_OfPeriod):
    at = _time("A Unix time in the bucket. By default, the latest bucket.")
    address = HexField(20, required=False, help_text="Only this contract's events.")
    limit = serializers.IntegerField(min_value=1, max_value=MAX_LIMIT, default=DEFAULT_LIMIT)


@route("statistics", shapes.page(_POINT), SeriesParameters)
def statistics(chain: Chain, **given: Any) -> Json:
    """Transactions, gas, gas prices, block time and active addresses, for each bucket that has blocks."""
    return _page(chain, *queries.series(chain, **given))


@route("statistics/logs", shapes.page(_LOG_COUNT), LogSeriesParameters)
def log_statistics(chain: Chain, **given: Any) -> Json:
    """The number of one contract's logs, for each bucket that has blocks."""
    return _page(chain, *queries.log_series(chain, **given))


@route("statistics/events", _RANKING, RankingParameters)
def event_statistics(chain: Chain, **given: Any) -> Json:
    """The contracts and events that have the most logs in one bucket."""
    return queries.top_events(chain, **given) | {"coverage": coverage(chain, Statistics.name, EVERYTHING)}


def _page(chain: Chain, points: list[Json], cursor: int | None) -> Json:
    return {"results": points, "next": cursor, "coverage": coverage(chain, Statistics.name, EVERYTHING)}
