"""Calls to one chain's node, with batches that adapt, retries and failover."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import msgspec
from django.conf import settings

from indexer.node.endpoint import Answer, Call, Endpoint
from indexer.node.errors import Forbidden, NodeError, RpcError, Throttled, TooMuch, WrongChain
from indexer.node.identity import Identity, identify
from indexer.node.limiter import RateLimiter
from xchain.core import metrics, retry

log = logging.getLogger(__name__)

LARGEST_BATCH = 1000
_FIRST_BATCH = 8
_AIMED_REPLY_BYTES = 8 * 2**20
_SUSPECT_AFTER = 3  # failures of one request, before asking whether the node or the request is at fault


@dataclass
class _Batching:
    """How many calls of one method to send at once."""

    ceiling: int  # what the node accepts
    by_weight: int = _FIRST_BATCH  # what keeps replies small
    streak: int = 0

    @property
    def size(self) -> int:
        return min(self.ceiling, self.by_weight)

    def refused(self, count: int) -> None:
        self.ceiling, self.streak = max(1, count // 2), 0

    def answered(self, count: int, reply_bytes: int) -> None:
        fitting = _AIMED_REPLY_BYTES * count // max(reply_bytes, 1)
        self.by_weight = max(1, min(fitting, max(self.by_weight, 8 * count)))
        self.streak += count >= self.ceiling
        if self.streak == 20:  # the refusal may have been a passing one
            self.ceiling, self.streak = self.ceiling + 1 + self.ceiling // 4, 0


class Node:
    """Not for sharing between threads."""

    def __init__(
        self,
        identity: Identity,
        urls: Sequence[str],
        limiter: RateLimiter | None = None,
        *,
        largest_batch: int = LARGEST_BATCH,
        tries: int = retry.TRIES,
        urgent: bool = False,
    ) -> None:
        self.identity, self.tries = identity, tries
        self.endpoints = [Endpoint(url) for url in urls]
        self.route = 0  # the place in `urls` of the endpoint in use
        self._limiter, self._urgent = limiter, urgent
        self._largest = min(largest_batch, limiter.largest_batch if limiter else LARGEST_BATCH)
        self._batching: dict[tuple[str, str], _Batching] = {}

    @property
    def endpoint(self) -> Endpoint:
        return self.endpoints[0]

    def fail_over(self) -> None:
        self.endpoints.append(self.endpoints.pop(0))
        self.route = (self.route + 1) % len(self.endpoints)

    def still_right(self, about: str) -> bool:
        """Ask the URL in use again which chain it serves. False if another had to take over."""
        endpoint = self.endpoint
        endpoint.identified = False
        self._request({}, about)
        return endpoint is self.endpoint

    def call(self, method: str, *params: Any, about: str) -> msgspec.Raw | None:
        """One call that must succeed. `about` says what for, in messages."""
        answer = self._request({0: (method, params)}, about, insist=True)[0]
        if isinstance(answer, NodeError):
            raise answer
        return answer

    def calls(self, method: str, params: Sequence[Sequence[Any]], about: str) -> Iterator[Answer]:
        """An answer to each, in order, fetched as they are consumed. One call's failure is yielded, not raised."""
        ready: dict[int, Answer] = {}
        for position in range(len(params)):
            while position not in ready:
                batching = self._batching.setdefault((self.endpoint.url, method), _Batching(self._largest))
                unanswered = (index for index in range(position, len(params)) if index not in ready)
                batch = {
                    index: (method, params[index]) for index in islice(unanswered, min(batching.size, self._largest))
                }
                try:
                    answers = self._request(batch, about)
                except _Split:
                    batching.refused(len(batch))
                    continue
                batching.answered(len(answers), sum(len(a) for a in answers.values() if isinstance(a, msgspec.Raw)))
                ready |= answers
            yield ready.pop(position)

    def joined(
        self, method: str, groups: Sequence[Sequence[Sequence[Any]]], about: str, *, flatten: bool = False
    ) -> Iterator[Answer]:
        """For each group of calls, its first error, or its answers as one list. To `flatten`, each must be a list."""
        answers, most = None, 2 * settings.MAX_REPLY_BYTES
        for at, group in enumerate(groups):
            answers = answers or self.calls(method, list(chain.from_iterable(groups[at:])), about)
            items, error = bytearray(), None
            for answer in islice(answers, len(group)):
                if isinstance(answer, NodeError):
                    error = error or answer
                elif answer is not None and (item := bytes(answer)[1:-1].strip() if flatten else answer):
                    items += b","
                    items += item
                if len(items) > most:
                    said = (
                        f"{self.endpoint.label} sent more than {most / 2**20:g} MB for one block (XCHAIN_MAX_REPLY_MB)"
                    )
                    answers, error = None, TooMuch(said)
                    break
            yield error or self.endpoint.too_many_values(items) or msgspec.Raw(b"[%s]" % memoryview(items)[1:])

    def _request(self, calls: dict[int, Call], about: str, *, insist: bool = False) -> dict[int, Answer]:
        """At least one of the answers. A try goes to each URL in turn."""
        for attempt in range(1, self.tries + 1):
            errors: list[NodeError] = []
            for _ in range(len(self.endpoints)):
                self._count("node_requests")
                if errors or attempt > 1:
                    self._count("retries", of="request")
                try:
                    answers = self._ask(calls, insist=insist)
                except NodeError as error:
                    errors.append(error)
                    if not isinstance(error, TooMuch) or len(calls) < 2:  # finding a node's batch size is no error
                        self._count("errors", type=type(error).__name__)
                    if calls and not insist and self._request_is_at_fault(error, attempt):
                        if len(calls) > 1:
                            raise _Split from None
                        return dict.fromkeys(calls, error)
                    self.fail_over()
                else:
                    if errors:
                        log.warning("%s %s: %s; now using %s", self.identity, about, errors[0], self.endpoint.label)
                    return answers
            causes = "; ".join(sorted(map(str, errors)))
            if all(isinstance(error, WrongChain) for error in errors):
                raise WrongChain(f"{self.identity} {about}: {causes}; nothing was written")
            if attempt < self.tries:
                wait = retry.delay(attempt)
                if not self._urgent:  # the head asks all the time, and reports an outage once
                    tried = f"try {attempt} of {self.tries}, next in {wait:.1f} s"
                    log.warning("%s %s: %s; %s", self.identity, about, causes, tried)
                time.sleep(wait)
        raise NodeError(f"{self.identity} {about}: {causes}")

    def _count(self, name: str, **labels: str) -> None:
        metrics.count(name, 1, chain=self.identity.chain_id, **labels)

    def _request_is_at_fault(self, error: NodeError, attempt: int) -> bool:
        """Whether the node is well, so that retrying the same request would be of no use."""
        plainly = isinstance(error, TooMuch | Forbidden)
        if isinstance(error, Throttled | WrongChain) or (attempt < _SUSPECT_AFTER and not plainly):
            return False
        try:
            self._identify()
        except NodeError:
            return False
        return True

    def _ask(self, calls: dict[int, Call], *, insist: bool) -> dict[int, Answer]:
        if not self.endpoint.identified:
            self._identify()
        if not calls:
            return {}
        self._pace(len(calls))
        answers = self.endpoint.exchange(calls)
        errors = {id: answer for id, answer in answers.items() if isinstance(answer, RpcError)}
        throttled = [id for id, error in errors.items() if error.asks_to_slow_down]
        cut_short = [id for id, error in errors.items() if error.asks_for_less and len(calls) > 1]
        for id in {*throttled, *cut_short}:
            del answers[id]
        if not answers and throttled:
            raise Throttled(str(errors[throttled[0]]))
        if not answers and cut_short:
            raise TooMuch(str(errors[cut_short[0]]))
        if not answers:
            raise NodeError(f"{self.endpoint.label} answered none of the calls that it was sent")
        if insist and (error := errors.get(0)) and not (error.lacks_history or error.lacks_method):
            raise error
        return answers

    def _identify(self) -> None:
        self.endpoint.identified = False
        self._pace(2)
        if difference := self.identity.difference(identify(self.endpoint)):
            raise WrongChain(f"{self.endpoint.label} {difference}")
        self.endpoint.identified = True

    def _pace(self, calls: int) -> None:
        if self._limiter:
            self._limiter.wait(calls, urgent=self._urgent)


class _Split(Exception):
    """Send fewer calls at once."""
