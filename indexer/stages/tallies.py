"""Counts each token's holders as its holdings change, so that no reader has to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter

from indexer.evm.transfers import ERC1155
from indexer.models import Tally
from xchain.core import bulk

HOLDERS, UNKNOWN = b"h", b"u"


def key(ordinal: int, token: bytes, standard: int, subject: bytes) -> bytes:
    """`subject` is HOLDERS, UNKNOWN, or an address whose ERC-1155 ids are counted."""
    return bytes([ordinal]) + token + standard.to_bytes(2) + subject


class Move:
    """Takes Holding rows, at least as far as their balance: those that go, and those that come."""

    def __init__(self, before: Iterable[bulk.Row], after: Iterable[bulk.Row]) -> None:
        steps: dict[tuple[int, bytes, int, bytes], int] = defaultdict(int)
        for rows, step in ((before, -1), (after, 1)):
            for account, standard, token, token_id, holder, balance in map(itemgetter(slice(6)), rows):
                if balance != 0 and (token_id is None or standard == ERC1155):
                    subject = UNKNOWN if balance is None else holder if standard == ERC1155 else HOLDERS
                    steps[account[0], token, standard, subject] += step
        self._totals = {key(*name): step for name, step in steps.items() if name[3] in (HOLDERS, UNKNOWN)}
        self._ids = {key(*name): step for name, step in steps.items() if name[3] not in (HOLDERS, UNKNOWN)}

    def write(self) -> None:
        totals = defaultdict(int, self._totals)
        for name, (old, new) in _add(self._ids).items():
            totals[name[:-20] + HOLDERS] += bool(new) - bool(old)
        _add(totals)


def _add(steps: Mapping[bytes, int]) -> dict[bytes, tuple[int, int]]:
    """The counts before and after. A count of zero has no row."""
    changed = sorted(name for name, step in steps.items() if step)
    old = {name: count for name, (count,) in bulk.fetch(Tally, changed, "count").items()}
    counts = {name: (old.get(name, 0), old.get(name, 0) + steps[name]) for name in changed}
    bulk.delete(Tally, list(old))
    bulk.insert(Tally, [(name, new) for name, (_, new) in counts.items() if new])
    return counts
