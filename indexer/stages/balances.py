"""The balances stage: every account's balance, now and after each block that changed it.

It advances from the lowest indexed block, over contiguous history, under one lock. A sum that cannot be a balance
(the index starts above genesis, or the token moves without events) is kept as unknown until it is reconciled.
"""

from collections import defaultdict
from collections.abc import Collection
from operator import itemgetter
from typing import Any

from indexer import store
from indexer.evm.transfers import ERC20, ERC721, ERC1155, NOBODY
from indexer.models import (
    CORE,
    BalanceChange,
    BalanceCorrection,
    Block,
    Chain,
    Holding,
    Log,
    Tally,
    Token,
    TokenTransfer,
    account_key,
)
from indexer.node.source import NodeSource
from indexer.stages import tallies
from indexer.stages.base import Progress, Stage
from indexer.stages.tokens import Tokens, wrapping_logs
from xchain.core import bulk, keys, reading, spans

_UNWOUND_AT_ONCE = 20_000

Account = tuple[int, bytes, int | None, bytes]  # standard, token, id and holder (empty for an ERC-721 id's ownership)
Changes = dict[Account, Any]  # within one block: the net amount (int), or the last owner (bytes)
_Position = tuple[list[range], int | None]  # the blocks summed, and the key of the last change


def is_whole(done: list[range]) -> bool:
    """Whether the sums start at genesis, which has no logs itself."""
    return bool(done) and done[0].start <= 1


def account_bounds(chain: Chain) -> tuple[bytes, bytes]:
    return bytes([chain.ordinal]), bytes([chain.ordinal]) + b"\xff" * 64


class Balances(Stage):
    name = "balances"
    needs = Tokens.name
    in_order = from_start = True
    job_rows = {Block: 20_000, Log: 50_000, TokenTransfer: 15_000}
    block_tables = (BalanceChange, BalanceCorrection)
    other_bulk_tables = (Holding, Tally)

    def pending(self, progress: Progress, scope: range) -> list[range]:
        if not progress[CORE] or progress[CORE][0].start > scope.start or _started_too_high(progress):
            return []
        first, done = progress[CORE][0], progress[self.name]
        next_block = done[0].stop if done else first.start
        ready = spans.intersect(progress[Tokens.name], [range(next_block, min(first.stop, scope.stop))])
        return [span for span in ready if span.start == next_block]

    def has_chore(self, chain: Chain, progress: Progress) -> bool:
        return _started_too_high(progress)

    def do_chore(self, chain: Chain, source: NodeSource) -> None:
        """Older blocks have been indexed since it began, so it begins again."""
        with self.committing(chain):
            if _started_too_high(chain.progress()):
                self.unwind(chain, 0)
                chain.ranges.filter(stage=self.name).delete()

    def execute(self, chain: Chain, source: NodeSource, span: range) -> None:
        by_block = _changes(chain, span)
        accounts = {
            account: account_key(chain.ordinal, account[1], account[3], account[2])
            for account in set().union(*by_block.values())
        }

        def plan() -> tuple[_Position, bulk.Batch, _Replacement]:
            done, _ = position = _position(chain)
            stored = bulk.fetch(Holding, sorted(accounts.values()), "balance", "changed")
            holdings, history = _apply(chain, by_block, accounts, stored, 0 if is_whole(done or [span]) else None)
            old = [(*holdings[name][:5], balance) for name, (balance, _) in stored.items() if name in holdings]
            return position, bulk.Batch(BalanceChange, history), _Replacement(old, holdings.values())

        position, history, replacement = plan()  # before the lock, which on SQLite is everyone's
        with self.committing(chain, span):
            done, _ = now = _position(chain)
            if span.start != (done[0].stop if done else min((s.start for s in chain.indexed()), default=-1)):
                raise store.Overtaken
            if now != position:  # a correction has come between
                _, history, replacement = plan()
            history.load()
            replacement.write()
            self.finish(chain, span[-1])

    def finish(self, chain: Chain, block: int) -> None:
        """Inside the transaction that has summed up to this block."""

    def unwind(self, chain: Chain, first: int) -> None:
        changes = BalanceChange.objects.filter(pk__range=chain.bounds(first))
        if first <= min((span.start for span in chain.indexed(self.name)), default=0):
            for model in self.other_bulk_tables:
                model._default_manager.filter(pk__range=account_bounds(chain)).delete()
        else:
            while rows := list(changes.order_by("-pk").values_list("account", "previous", "pk")[:_UNWOUND_AT_ONCE]):
                _restore({account: previous for account, previous, _ in rows})
                changes.filter(pk__gte=rows[-1][2]).delete()
        super().unwind(chain, first)


def _position(chain: Chain) -> _Position:
    """Short of a reorg, no holding changes while this stays the same."""
    changes = BalanceChange.objects.filter(pk__range=chain.bounds()).order_by("pk")
    return chain.indexed(Balances.name), changes.values_list("pk", flat=True).last()


def _started_too_high(progress: Progress) -> bool:
    return bool(progress[Balances.name]) and progress[Balances.name][0].start > progress[CORE][0].start


def _changes(chain: Chain, span: range) -> dict[int, Changes]:
    columns = ("transaction_id", "standard", "token", "sender", "recipient", "value", "token_id")
    in_span = TokenTransfer.objects.filter(pk__range=chain.bounds(span.start, span[-1]))
    transfers, wraps = reading.values(in_span.order_by("pk").values_list(*columns)), list(wrapping_logs(chain, span))
    tokens = {transfer[2] for transfer in transfers} | {wrap[2] for wrap in wraps}
    found = bulk.fetch(Token, list(map(chain.address_key, tokens)), "standard", "unindexed_ids", "wraps_ether")
    if len(found) < len(tokens):
        raise store.Overtaken  # a reorg has taken them
    kinds = {key[1:]: row for key, row in found.items()}
    by_block: dict[int, Changes] = defaultdict(lambda: defaultdict(int))
    minted = set()
    for transaction, standard, token, sender, recipient, value, token_id in transfers:
        changes, (kind, unindexed_ids, _) = by_block[keys.block_of(transaction)], kinds[token]
        if standard == ERC20 and unindexed_ids:
            standard, token_id, value = ERC721, value, 1
        if standard == ERC721:
            changes[ERC721, token, token_id, b""] = recipient
            token_id = None  # the holder's count
        if standard != kind and standard != ERC1155:
            continue  # ids are never added to amounts
        if sender != NOBODY:
            changes[standard, token, token_id, sender] -= value
        if recipient != NOBODY:
            changes[standard, token, token_id, recipient] += value
        if sender in (NOBODY, token):
            minted.add((transaction, token, recipient, value))
        elif recipient in (NOBODY, token):
            minted.add((transaction, token, sender, -value))
    for key, transaction, token, holder, change in wraps:
        # Some wrappers also emit Transfer for the same act.
        if kinds[token][2] and (transaction, token, holder, change) not in minted:
            by_block[keys.block_of(key)][ERC20, token, None, holder] += change
    return by_block


def _apply(
    chain: Chain,
    by_block: dict[int, Changes],
    accounts: dict[Account, bytes],
    stored: dict[bytes, bulk.Row],
    opening: int | None,
) -> tuple[dict[bytes, bulk.Row], list[bulk.Row]]:
    """The new Holding rows by account, and the BalanceChange rows."""
    holdings: dict[bytes, bulk.Row] = {}
    history: list[bulk.Row] = []
    unseen = (opening, None)
    for number, changes in sorted(by_block.items()):
        key = chain.key(number)
        for account, change in changes.items():
            if not change:
                continue
            name = accounts[account]
            standard, token, token_id, holder = account
            balance, previous = holdings[name][-2:] if name in holdings else stored.get(name, unseen)
            if holder:
                owner, balance = None, None if balance is None or (balance + change) >> 256 else balance + change
            else:
                holder, owner, balance = change, change, int(change != NOBODY)
            history.append((key, previous, name, balance, owner))
            holdings[name] = (name, standard, token, token_id, holder, balance, key)
            key += 1
    return holdings, history


class _Replacement:
    """Of Holding rows. Those that go need only reach as far as their balance."""

    def __init__(self, old: Collection[bulk.Row], new: Collection[bulk.Row]) -> None:
        self._old, self._new = sorted(row[0] for row in old), bulk.Batch(Holding, sorted(new, key=itemgetter(0)))
        self._tallies = tallies.Move(old, new)

    def write(self) -> None:
        bulk.delete(Holding, self._old)
        self._new.load()
        self._tallies.write()


def _present(accounts: list[bytes]) -> dict[bytes, bulk.Row]:
    found = bulk.fetch(Holding, accounts, "standard", "token", "token_id", "holder", "balance")
    return {account: (account, *row) for account, row in found.items()}


def overwrite(holdings: Collection[bulk.Row]) -> None:
    """Inside the stage's transaction."""
    _Replacement(_present([row[0] for row in holdings]).values(), holdings).write()


def _restore(previous: dict[bytes, int | None]) -> None:
    """Put each account back to the change named, or remove it."""
    states = bulk.fetch(BalanceChange, [key for key in previous.values() if key is not None], "balance", "owner")
    present = _present(list(previous))
    restored = [
        (*present[account][:4], states[key][1] or present[account][4], states[key][0], key)
        for account, key in previous.items()
        if key is not None
    ]
    _Replacement(present.values(), restored).write()
