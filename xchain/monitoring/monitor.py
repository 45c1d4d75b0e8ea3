"""Tells of each alert once, in the log and to the webhook, whichever process finds it. Also tidies up."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta

import urllib3
from django.conf import settings
from django.db import connection
from django.utils import timezone

from indexer.jobs import claims
from indexer.models import Chain
from xchain.core import metrics, presence, threads
from xchain.core.complaints import Complaint
from xchain.core.database import writing
from xchain.core.errors import XchainError
from xchain.core.http import basic_auth, pool
from xchain.core.leases import Leases
from xchain.core.models import Alert, Process
from xchain.core.redaction import redact, scrub
from xchain.monitoring import alerts
from xchain.monitoring.overview import Overview

log = logging.getLogger(__name__)

PENDING, FIRING, RESOLVED = "pending", "firing", "resolved"
_ROUND_SECONDS = 3
# Seconds for which a condition must hold before it fires. After the database was away, all seem dead for a moment.
_HOLD = {"lag": 15, "error_rate": 15, "stalled": 15, "no_workers": 15, "worker_down": 5, "leader_down": 5}
_REMEMBERED = timedelta(days=1)
_FORGOTTEN_SECONDS = 600  # a dead process's row, and with it its alert


@contextmanager
def monitoring() -> Iterator[None]:
    def watch() -> None:
        complaint = Complaint(log, "alerts are not evaluated or delivered")
        while not stop.wait(_ROUND_SECONDS):
            with complaint.catching(), closing(Leases()) as leases, leases.taking("monitor") as turn:
                if turn:
                    take_turn()
            connection.close()

    stop = threading.Event()
    threads.start(watch)
    try:
        yield
    finally:
        stop.set()


def take_turn() -> None:
    conditions = alerts.conditions(Overview())
    with writing():
        metrics.compact()
        claims.sweep()
        long_dead = Process.objects.exclude(presence.since("seen_at", _FORGOTTEN_SECONDS))
        long_dead.exclude(pk__in=Chain.objects.values("leader")).delete()  # /health tells of a leader
        _record(conditions)
    if settings.ALERT_WEBHOOK_URL:
        _deliver(settings.ALERT_WEBHOOK_URL)


def _record(conditions: list[alerts.Condition]) -> None:
    now = timezone.now()
    known = {(alert.name, alert.subject): alert for alert in Alert.objects.exclude(state=RESOLVED)}
    for name, subject, severity, summary in conditions:
        alert = known.pop((name, subject), None) or Alert(name=name, subject=subject, since=now, state=PENDING)
        state = (
            PENDING if alert.state == PENDING and (now - alert.since).total_seconds() < _HOLD.get(name, 0) else FIRING
        )
        if state == FIRING and (alert.state, alert.severity) != (state, severity):
            log.log(
                logging.ERROR if severity == alerts.CRITICAL else logging.WARNING, "ALERT %s: %s", severity, summary
            )
            alert.delivered = False
        alert.state, alert.severity, alert.summary = state, severity, summary
        alert.save()
    for alert in known.values():
        if alert.state == FIRING:
            log.info("ALERT resolved: %s", alert.summary)
            Alert.objects.filter(pk=alert.pk).update(state=RESOLVED, since=now, delivered=False)
        else:
            alert.delete()
    Alert.objects.filter(state=RESOLVED, since__lt=now - _REMEMBERED).delete()


def _deliver(url: str) -> None:
    """What fails is sent again next turn."""
    news = Alert.objects.filter(delivered=False).exclude(state=PENDING).order_by("pk")
    if not (rows := list(news.values("id", "name", "subject", "severity", "summary", "state", "since"))):
        return
    body = {"alerts": [dict(row, since=row["since"].isoformat(timespec="seconds")) for row in rows]}
    headers = urllib3.make_headers(user_agent="xchain", basic_auth=basic_auth(url), basic_auth_encoding="utf-8")
    try:
        with pool(timeout=urllib3.Timeout(total=3), retries=False) as http:
            status = http.request("POST", url, json=body, headers=headers, preload_content=False).status
    except urllib3.exceptions.HTTPError as error:
        raise XchainError(f"cannot reach the webhook {redact(url)}: {scrub(error, url)}") from None
    if not 200 <= status < 300:
        raise XchainError(f"the webhook {redact(url)} answered HTTP {status}")
    with writing():
        Alert.objects.filter(pk__in=[row["id"] for row in rows]).update(delivered=True)
