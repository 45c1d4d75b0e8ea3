"""Jobs, and the crews that run them: on this machine's cores, or on Celery workers."""

from django.conf import settings

from indexer.jobs.job import HASHING, HEAD, HISTORY, RECONCILIATION, Job
from indexer.jobs.local import AT_HEAD, BEHIND_HEAD, Crew, default_workers

__all__ = [
    "AT_HEAD",
    "BEHIND_HEAD",
    "HASHING",
    "HEAD",
    "HISTORY",
    "RECONCILIATION",
    "Crew",
    "Job",
    "crew_type",
    "default_workers",
]


def crew_type() -> type[Crew]:
    if not settings.BROKER_URL:
        return Crew
    from indexer.jobs.remote import CeleryCrew  # importing Celery is slow

    return CeleryCrew
