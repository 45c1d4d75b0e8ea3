"""Takes each token's `balanceOf` as the truth, corrects the sums that differ, and records each correction."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from django.conf import settings
from django.db.models import Q

from indexer import stages, store
from indexer.evm.hashes import selector
from indexer.evm.transfers import ERC721
from indexer.jobs import RECONCILIATION, Crew, Job
from indexer.models import BalanceChange, BalanceCorrection, Chain, Holding, Token
from indexer.node.source import NodeSource
from indexer.node.state import NoState, State, number_in
from indexer.stages.balances import Balances, account_bounds, overwrite
from indexer.stages.base import Forked, confirm
from indexer.stages.tokens import Tokens
from xchain.core import bulk, keys
from xchain.core.errors import XchainError

log = logging.getLogger(__name__)

_BATCH = 2000
_TOKENS_BATCH = 200
_OF_HOLDER, _OF_HOLDER_AND_ID = selector("balanceOf(address)"), selector("balanceOf(address,uint256)")


@dataclass
class Findings:
    block: int
    checked: int = 0
    corrected: int = 0
    unanswered: int = 0
    last: bytes = b""  # the account to go on after; empty at the end


def reconcile(chain: Chain, source: NodeSource, token: bytes | None = None) -> Iterator[Findings]:
    """All balances, or one token's, a batch at a time. Each batch is at the latest block that has balances."""
    after = b""
    while True:
        try:
            yield (findings := check_batch(chain, source, after, token))
        except store.Overtaken:
            continue
        if not (after := findings.last):
            break
    after = b""
    while True:
        try:
            if not (after := read_tokens(chain, source, after, token)):
                return
        except store.Overtaken:
            continue


@dataclass
class Round(Job[tuple[Findings, bytes]]):
    account: bytes  # to go on after
    token: bytes

    kind = RECONCILIATION

    def run(self, chain: Chain, source: NodeSource) -> tuple[Findings, bytes]:
        return check_batch(chain, source, self.account), read_tokens(chain, source, self.token)


class Rounds:
    """For `run`: one batch now and then, round and round. It starts anywhere, so that restarts starve no account."""

    def __init__(self) -> None:
        self._due = time.monotonic() + settings.RECONCILE_SECONDS
        self._account: bytes | None = None
        self._token = random.randbytes(20)

    def take_turn(self, chain: Chain, source: NodeSource, crew: Crew) -> None:
        due = time.monotonic() >= self._due and stages.BY_NAME[Balances.name] in stages.chosen(chain.skipped)
        done = chain.indexed(Balances.name) if due else None
        if not done or done[0].stop != chain.indexed()[-1].stop:
            return  # the node may not have the state of older blocks
        self._due = time.monotonic() + settings.RECONCILE_SECONDS
        after = chain.address_key(random.randbytes(16)) if self._account is None else self._account
        with suppress(store.Overtaken, Forked):
            try:
                findings, self._token = crew.call(Round(after, self._token))
            except NoState as error:
                log.warning("balances were not reconciled: %s", error)
                return
            self._account = findings.last
            if findings.corrected:
                log.info("%s: corrected %d balances at block %d", chain, findings.corrected, findings.block)


def check_batch(chain: Chain, source: NodeSource, after: bytes, token: bytes | None = None) -> Findings:
    store.refresh(chain)
    if not (done := chain.indexed(Balances.name)):
        raise XchainError(f"{chain} has no balances yet; run backfill without --core-only first")
    findings = Findings(done[0][-1])
    holdings = Holding.objects.filter(
        pk__range=account_bounds(chain), pk__gt=after, **({"token": token} if token else {})
    )
    batch = list(holdings.exclude(Q(standard=ERC721, token_id__isnull=False)).order_by("pk")[:_BATCH])
    findings.last = batch[-1].account if len(batch) == _BATCH else b""
    answers = State(source, findings.block).views([(holding.token, _question(holding)) for holding in batch])
    actual = {holding.account: n for holding, a in zip(batch, answers, strict=True) if (n := number_in(a)) is not None}
    findings.checked, findings.unanswered = len(actual), len(batch) - len(actual)
    if wrong := [holding for holding in batch if actual.get(holding.account, holding.balance) != holding.balance]:
        confirm(chain, source, findings.block)
        with Balances().committing(chain):
            findings.corrected = _correct(chain, findings.block, wrong, actual)
    return findings


def _question(holding: Holding) -> bytes:
    holder: bytes = holding.holder.rjust(32, b"\0")
    return (
        _OF_HOLDER + holder if holding.token_id is None else _OF_HOLDER_AND_ID + holder + holding.token_id.to_bytes(32)
    )


def _correct(chain: Chain, block: int, wrong: list[Holding], actual: dict[bytes, int]) -> int:
    """An account that has changed since `block` is left for the next round."""
    now = bulk.fetch(Holding, [holding.account for holding in wrong], "changed")
    wrong = [h for h in wrong if now.get(h.account) == (h.changed,) and keys.block_of(h.changed) <= block]
    record(chain, block, wrong, actual)
    return len(wrong)


def record(chain: Chain, block: int, wrong: list[Holding], actual: dict[bytes, int]) -> None:
    """Inside the balances stage's transaction."""
    latest = BalanceChange.objects.filter(pk__range=chain.bounds(block, block)).order_by("pk").last()
    numbered = list(enumerate(wrong, latest.pk + 1 if latest else chain.key(block)))
    bulk.insert(BalanceChange, [(key, h.changed, h.account, actual[h.account], None) for key, h in numbered])
    bulk.insert(
        BalanceCorrection, [(key, h.token, h.token_id, h.holder, h.balance, actual[h.account]) for key, h in numbered]
    )
    overwrite([(h.account, h.standard, h.token, h.token_id, h.holder, actual[h.account], key) for key, h in numbered])


def read_tokens(chain: Chain, source: NodeSource, after: bytes, token: bytes | None = None) -> bytes:
    """Read a batch of tokens' metadata again. Returns the address to go on after, which is empty at the end."""
    store.refresh(chain)
    tokens = Token.objects.filter(pk__range=account_bounds(chain), pk__gt=chain.address_key(after)).order_by("pk")
    addresses = [token] if token else list(tokens.values_list("address", flat=True)[:_TOKENS_BATCH])
    Tokens().read_again(chain, source, addresses)
    return addresses[-1] if len(addresses) == _TOKENS_BATCH else b""
