"""A replica's next state: an open transaction, or the tables of a bootstrap."""

from collections import defaultdict
from itertools import chain

from sync.errors import Divergence, Refused
from sync.mariadb import claims, digests, rollback, snapshots, verification
from sync.mariadb.layouts import REWARD_IDENTITY
from sync.mariadb.store import Store
from sync.mariadb.writing import Writer, matching, only, rows_by
from sync.records import Claim, Json, Mark, Part, Question, Row, Update


class Draft:
    def __init__(self, store: Store, tip: Mark | None, *, voted: bool = False) -> None:
        self.store, self._tip = store, tip
        self._earlier: dict[str, dict[int, Row | None]] | None = {} if voted else None
        self._rewards: list[Part] = []

    def tip(self) -> Mark:
        self._tip = self._tip or self.store.tip()
        if not self._tip:
            raise Refused("no block would be left")
        return self._tip

    def apply(self, update: Update) -> None:
        store, before = self.store, self.tip()
        if update.parent not in (None, before.identity) and update.first == before.height + 1:
            raise Divergence(
                verification.RECOMPUTE,
                update.first,
                f"block {update.first} follows another block than the replica's tip",
            )
        writer = Writer(store, update, self._earlier)
        writer.write()
        self._rewards += writer.rewards
        self._tip = None
        if self.tip().height != update.last:
            raise Refused(f"it announced blocks up to {update.last}, but its rows end at {self.tip().height}")
        if update.mark and (differences := self.tip().differences(update.mark)):
            raise Divergence(
                verification.RECOMPUTE, update.last, f"block {update.last} is not the one announced", differences
            )
        verification.insist(verification.blocks(store, update.first, update.last))
        verification.insist(verification.strays(store, update.last, writer.floors))
        verification.insist(verification.state(store, update.last, update.state_hash))

    def roll_back(self, keep: int) -> None:
        rollback.roll_back(self.store, keep + 1)
        self._tip = None

    def claim_since(self, first: int, exact: bool) -> Claim:
        """Read back from the tables, so that the vote is on what would become visible."""
        also: dict[str, set[int]] = defaultdict(set)
        for name, before in (self._earlier or {}).items():
            section, table = name.split()
            if exact or section == "updated_rows":  # a source may have changed rows that no rule selects
                also[table] |= {key for key, row in rows_by(self.store, table, before).items() if row != before[key]}
        document = snapshots.since(self.store, first, "used", also)
        # Not all that a source may backdate can be found again without its own tables.
        rewards = [only(part, (self._holds(row) for row in part.objects())) for part in self._rewards]
        parts = chain(rewards, document.parts if document else [])
        return claims.of(self.store, Update(first, self.tip().height, parts), exact)

    def _holds(self, reward: Json) -> bool:
        identity = matching(self.store, REWARD_IDENTITY, map(reward.get, REWARD_IDENTITY))
        return bool(self.store.session.rows(f"SELECT 1 FROM validator_rewards WHERE {identity}"))

    def answer(self, question: Question | None) -> Claim:
        if not question:
            return Claim(self.tip(), compared_rows=False)
        return split(self.store, self.tip(), digests.all_shared(self.store, question.salt, question.tables))


def split(store: Store, mark: Mark, tables: dict[str, str]) -> Claim:
    changing = {table: digest for table, digest in tables.items() if table in store.layout.changing}
    return Claim(mark, {table: digest for table, digest in tables.items() if table not in changing}, changing)
