"""How each stream stands. The process that has it says so at every beat, for dashboards, metrics and alerts."""

import heapq
import json
from collections.abc import Iterable

from sync.client import reports
from sync.client.follower import Follower
from sync.records import Json
from sync.server.poller import Poller
from sync.service import Service
from xchain.core.models import Process

_MOST_LISTED = 10  # subscribers: those furthest behind


def of_streams(service: Service) -> str:
    """From memory. It is text, because a source's words may hold what a JSON column refuses."""
    served = {str(stream): _served(poller) for stream, poller in service.pollers.items()}
    followed = {str(stream): _followed(follower) for stream, follower in service.followers.items()}
    return json.dumps(served | followed, default=str)


def _served(poller: Poller) -> Json:
    everyone = [subscriber.describe(True) for subscriber in list(poller.broadcast.subscribers)]
    return {
        "height": head.height if (head := poller.head) else None,
        "failing": bool(poller.failures),
        "subscriber_count": len(everyone),
        "subscribers": _furthest_behind(everyone),
    }


def _furthest_behind(subscribers: list[Json]) -> list[Json]:
    return heapq.nlargest(_MOST_LISTED, subscribers, key=lambda row: row["lag"] or 0)


def _followed(follower: Follower) -> Json:
    course = follower.course
    position = reports.position(course, tip := course.tip)
    return (follower.health() | position) | {
        "height": tip.height if tip else None,
        "lag": position["lag_blocks"],
        "halt": course.halt,
        "sources": [source.describe() | {"dropped": source.evicted and "evicted"} for source in course.sources],
    }


def of_all(processes: Iterable[Process]) -> dict[str, Json]:
    """With the subscribers of every server."""
    found: dict[str, Json] = {}
    for process in processes:
        for name, told in json.loads(process.details.get("standing", "{}")).items():
            known = found.get(name, {})
            found[name] = (known | told) | {
                "subscriber_count": known.get("subscriber_count", 0) + told.get("subscriber_count", 0),
                "subscribers": _furthest_behind([*known.get("subscribers", ()), *told.get("subscribers", ())]),
            }
    return found
