"""What a job is. It names blocks and never carries them, and doing it twice does no harm."""

import time
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from indexer import store
from indexer.models import Chain
from indexer.stages.base import Forked
from xchain.core import metrics

Result = TypeVar("Result")

# Kinds of job. Each stage is one too.
HEAD, HISTORY, RECONCILIATION, HASHING = "head", "history", "reconciliation", "hashing"


class Job(ABC, Generic[Result]):
    """A dataclass. Its fields and the result of `run` travel as MessagePack, by their annotations."""

    kind: str
    span: range | None = None

    @abstractmethod
    def run(self, chain: Chain, source: Any) -> Result: ...


def perform(job: Job[Result], chain: Chain, source: Any, place: str = "local") -> Result:
    started = time.monotonic()
    try:
        with store.fenced(chain):
            return job.run(chain, source)
    except (store.Overtaken, store.Halted, Forked):
        raise  # no error: the chain has moved, or stands still on purpose
    except Exception as error:
        metrics.count("errors", chain=chain.chain_id, type=type(error).__name__)
        raise
    finally:
        metrics.count("jobs", chain=chain.chain_id, kind=job.kind, place=place)
        metrics.observe("job_seconds", time.monotonic() - started, chain=chain.chain_id, kind=job.kind)
