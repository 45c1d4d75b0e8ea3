"""Keeps a chain's stages up with its core index."""

import copy
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from indexer import reorgs, stages, store
from indexer.access import Access
from indexer.jobs import BEHIND_HEAD, Crew, Job, crew_type
from indexer.models import CORE, Chain
from indexer.stages.base import Forked, Progress, Stage
from xchain.core import retry, spans
from xchain.core.errors import XchainError
from xchain.core.progress import Report

log = logging.getLogger(__name__)

_NEWEST = 512  # blocks that go before older ones: Besu can trace no further back
_WORTH_WORKERS = 400  # pending blocks, over all stages
_IDLE_SECONDS = 0.25
_GATHER_SECONDS = 2  # a full job costs less for each block, since busy accounts recur


@dataclass
class StageJob(Job[str | None]):
    kind: str
    span: range | None = field()  # None for a chore
    generation: int  # of the chain, when it was planned
    resuming: bool = False

    def run(self, chain: Chain, source: Any) -> str | None:
        store.refresh(chain)
        if chain.generation != self.generation:
            raise store.Overtaken  # its blocks may have gone
        stage: Stage = source.adapt(stages.BY_NAME[self.kind])
        if self.span is not None:
            return stage.execute(chain, source, self.span)
        (stage.resume if self.resuming else stage.do_chore)(chain, source)
        return None


class Runner:
    def __init__(
        self, access: Access, chosen: Sequence[Stage], *, count: int | None = None, stop: threading.Event | None = None
    ) -> None:
        """With `stop`, it works behind a follower: at low priority, and a stage that fails rests and tries again."""
        self._access, self._count, self._stop = access, count, stop
        self.chain, self.source = copy.copy(access.chain), access.source()
        self._stages = list(map(self.source.adapt, chosen))
        self._resumed: dict[str, float] = {}  # when
        self._told: set[str] = set()
        self._failures: dict[str, int] = {}
        self._due: dict[str, float] = {}
        self.errors: dict[str, XchainError] = {}  # of the stages that stand still

    def new_crew(self) -> Crew:
        return crew_type()(self._access, self.chain, self.source, self._count, BEHIND_HEAD if self._stop else "")

    def catch_up(
        self,
        wanted: range,
        report: Report,
        more_coming: Callable[[], bool] = lambda: False,
        until: threading.Event | None = None,
    ) -> None:
        """Returns when no stage can do more, or `until` is set. Stages that failed are in `errors`."""
        most = 0
        gathering: dict[str, float] = {}  # until when each stage lets a backfill's blocks pile up
        with self.new_crew() as crew:
            while not (self._stop and self._stop.is_set()):
                if until and until.is_set():
                    while crew.running:
                        self._collect(crew)
                    return
                waiting = more_coming()  # asked first, or the last blocks could slip between the two
                store.refresh(self.chain)
                generation, progress = self.chain.generation, self.chain.progress()
                active = [stage for stage in self._stages if stage.is_on(self.chain) and not self._given_up(stage)]
                pending = {stage.name: stage.pending(progress, _scope(stage, progress, wanted)) for stage in active}
                behind = [spans.without(spans.intersect(progress[CORE], [wanted]), progress[s.name]) for s in active]
                left = max((sum(map(len, spans_left)) for spans_left in behind), default=0)
                report((most := max(most, left)) - left, most)
                if sum(len(span) for own in pending.values() for span in own) > _WORTH_WORKERS:
                    crew.hire()
                resting = [stage for stage in active if self._due.get(stage.name, 0) > time.monotonic()]
                for stage in active:
                    if stage not in resting and gathering.get(stage.name, 0) < time.monotonic():
                        short = self._start_jobs(crew, stage, pending[stage.name], progress, generation)
                        if short and until and not stage.needs:  # else its blocks come in piles already
                            gathering[stage.name] = time.monotonic() + _GATHER_SECONDS
                if crew.running:
                    self._collect(crew)
                elif (waiting and crew.hired) if self._stop else (waiting or resting):
                    time.sleep(min(_IDLE_SECONDS, retry.delay(5)))
                else:
                    return

    def _collect(self, crew: Crew) -> None:
        for job, outcome in crew.finished():
            self._learn_from(job.kind, outcome)

    def _start_jobs(self, crew: Crew, stage: Stage, pending: list[range], progress: Progress, generation: int) -> bool:
        """Returns whether a job that is less than full has been started."""
        own = [job for job in crew.running if job.kind == stage.name]
        if time.monotonic() - self._resumed.get(stage.name, math.inf) > stage.resume_seconds and not own:
            del self._resumed[stage.name]
        resuming, short = stage.name not in self._resumed, False
        if own and (not stage.parallel or resuming):
            return False
        free = spans.without(pending, [job.span for job in own if job.span])
        newest = range(progress[CORE][-1].stop - _NEWEST, progress[CORE][-1].stop) if progress[CORE] else range(0)
        # A chore waits for the newest blocks, and goes before history.
        urgent = spans.intersect(free, [newest]) if (self._stop or stage.parallel) and not stage.in_order else []
        if resuming or (not own and not urgent and stage.has_chore(self.chain, progress)):
            crew.start(StageJob(stage.name, None, generation, resuming))
            return False
        if not own and not free:
            self.errors.pop(stage.name, None)  # what it failed at is no longer wanted
        while (not own or stage.parallel) and (room := crew.room(stage.name, free, first=not own)):
            first = next((part for whole in room for part in spans.intersect([whole], urgent)), room[0])
            span = store.leading_part(self.chain, first, stage.job_rows)
            crew.start(job := StageJob(stage.name, span, generation))
            own, free, short = [*own, job], spans.without(free, [span]), span == first
        return short and not stage.parallel

    def _given_up(self, stage: Stage) -> bool:
        return self._stop is None and stage.name in self.errors

    def _learn_from(self, name: str, outcome: Callable[[], str | None]) -> None:
        try:
            news = outcome()
        except store.Halted:
            raise
        except (store.Overtaken, XchainError) as error:
            failures = self._failures[name] = self._failures.get(name, 0) + 1
            if isinstance(error, Forked):
                reorgs.settle(self.chain, self.source)
            if not isinstance(error, store.Overtaken | Forked) or failures >= retry.TRIES:
                cause = str(error) or f"{self.chain}: its writes keep meeting rows that exist"
                is_new, self.errors[name] = (
                    name not in self.errors,
                    XchainError(f"the {name} stage stands still: {cause}"),
                )
                if is_new and stages.BY_NAME[name].optional:
                    log.warning("%s", self.errors[name])
            if failures > 1 or name in self.errors:
                self._due[name] = time.monotonic() + retry.delay(failures)
            return
        self._resumed.setdefault(name, time.monotonic())
        self._failures.pop(name, None)
        self.errors.pop(name, None)
        if news and name not in self._told:
            self._told.add(name)
            log.warning("%s: %s", self.chain, news)


def _scope(stage: Stage, progress: Progress, wanted: range) -> range:
    lowest = progress[CORE][0] if progress[CORE] else range(0)
    return range(lowest.start, wanted.stop) if stage.from_start and wanted.start in lowest else wanted
