"""What a client tells its operator."""

import logging
import time
from typing import TYPE_CHECKING

from django.conf import settings

from sync.records import Json, Mark, mark_fields
from xchain.core.errors import one_line
from xchain.core.redaction import redact

if TYPE_CHECKING:
    from sync.client.course import Course

log = logging.getLogger(__name__)


def _checks_off() -> list[str]:
    checks = {"VERIFY_RECOMPUTE": settings.SYNC.recompute, "VERIFY_STATE_HASH": settings.SYNC.check_state}
    return [name for name, on in checks.items() if not on]


def warn(course: "Course") -> None:
    if course.panel.quorum == 1:
        log.warning("SECURITY: %s trusts a single source, which could make up a whole consistent chain. "
                    "List independent ones in SYNC_SOURCES", course.stream)  # fmt: skip
    for name in _checks_off():
        log.warning("SECURITY: %s is followed with %s=false", course.stream, name)


def position(course: "Course", tip: Mark | None) -> Json:
    """How a tip stands to the sources. From memory."""
    panel = course.panel
    highest = max((source.height for source in panel.active if source.height is not None), default=None)
    return {
        "source_height": highest,
        "lag_blocks": max(highest - tip.height, 0) if tip and highest is not None else None,
        "source_quorum": panel.quorum,
        "trust": "quorum" if panel.quorum > 1 else "single-source",
    }


def status(course: "Course") -> Json:
    replica, panel, upkeep, sources = course.replica, course.panel, course.upkeep, course.sources
    tip, recorded, halt = replica.stored_state()
    heard = max((source.heard_at for source in sources if source.heard_at), default=None)
    unsure = replica.uncovered(voted=panel.quorum > 1, exact=upkeep.compared and course.advancing.exact)
    return (
        mark_fields(tip, replica.hash_names)
        | position(course, tip)
        | ({"halt": halt} if halt else {})
        | {
            "source_height_stale": heard and time.monotonic() - heard > settings.SYNC.stale_seconds,
            "halted": bool(halt),
            "truncated": False,
            "bootstrap_base": None,
            "sources_configured": len(sources),
            "sources_active": len(panel.active),
            "sources_agreeing": panel.agreeing,
            "sources_evicted": [str(source) for source in sources if source.evicted],
            "sources": [source.describe() for source in sources],
            "rows_from": recorded and redact(recorded),
            "rests_on_one_source": [f"what {name} would check" for name in _checks_off()] + unsure,
            "audited_at": upkeep.audited_at,
            "audit_problem": upkeep.problem,
        }
    )


def describe_halt(stream: object, halt: Json) -> str:
    return (
        f"{stream} is halted at block {halt['blockIndex']}: {one_line(halt['reason'])} "
        f"{one_line(halt['mismatches'], 600)}. "
        f"Remove the cause, then run `xchain halt clear --stream {stream}`"
    )
