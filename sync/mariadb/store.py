"""One session on an XChain database, with what is known of its tables."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from sync import documents
from sync.errors import Misfit, Moved
from sync.mariadb import values
from sync.mariadb.catalog import Catalog
from sync.mariadb.consensus import Consensus
from sync.mariadb.layouts import LAYOUTS
from sync.mariadb.session import Result, Session
from sync.records import MAX_HEIGHT, Mark, Part, Row, Stream
from xchain.core.errors import one_line


class Store:
    def __init__(self, session: Session, stream: Stream, catalog: Catalog | None = None) -> None:
        self.session, self.stream, self.catalog = session, stream, catalog or Catalog(session)
        self.layout, self.consensus = LAYOUTS[stream.db_type], Consensus(stream)

    def run(self, templates: Sequence[str], **slots: object) -> list[list[Row]]:
        """In one round trip. SQL that names a missing table or column is skipped, and gives no rows."""
        fits = [self.catalog.fits(template) for template in templates]
        wanted = [t.format(**slots) for t, fit in zip(templates, fits, strict=True) if fit]
        results = iter(self.session.results(wanted))
        return [next(results)[1] if fit else [] for fit in fits]

    def scoped(self, *keys: str) -> dict[str, str]:
        """The tables that exist and are tied to blocks, by one of these columns or by any."""
        tied = self.layout.scoped.items()
        return {table: key for table, key in tied if (key in keys or not keys) and self.catalog.has(table, key)}

    def replicated(self) -> list[str]:
        return sorted(self.catalog.tables.keys() - self.layout.local, key=self.layout.position)

    def tip(self) -> Mark | None:
        found = self._marks("= (SELECT MAX(b.block_index) FROM blocks b)")
        return found[0] if found else None

    def marks(self, first: int, last: int) -> list[Mark]:
        return self._marks(f"BETWEEN {max(first, 0):d} AND {last:d}")

    def marks_after(self, height: int, count: int) -> list[Mark]:
        found = self.heights(height + 1, MAX_HEIGHT, count)
        return self.marks(found[0], found[-1]) if found else []

    def heights(self, first: int, last: int, count: int) -> list[int]:
        template = (
            "SELECT b.block_index FROM blocks b WHERE b.block_index BETWEEN {first} AND {last} ORDER BY 1 LIMIT {count}"
        )
        return [row[0] for row in self.run([template], first=max(first, 0), last=last, count=count)[0]]

    def first_child(self, height: int) -> int | None:
        """The lowest action, or for a decoder transaction, at this height or above."""
        parent, key = self.layout.parent
        # "+ 0" keeps MariaDB from walking the key's own index up from the start.
        rows = self.run([f"SELECT MIN(p.{key} + 0) FROM {parent} p WHERE p.block_index >= {{first}}"], first=height)[0]
        return rows[0][0] if rows else None

    def _marks(self, heights: str) -> list[Mark]:
        hashes = self.layout.hashes
        text = "(SELECT i.hash FROM index_transactions i WHERE i.id = {})".format
        blocks, transactions = self.run(
            [
                f"SELECT b.block_index, b.block_time, {', '.join(text(f'b.{column}') for column in hashes.values())} "
                "FROM blocks b WHERE b.block_index {heights} ORDER BY 1",
                f"SELECT t.block_index, t.tx_index, {text('t.tx_hash_id')} FROM transactions t "
                "WHERE t.block_index {heights}",
            ],
            heights=heights,
        )
        return make_marks(hashes, blocks, transactions)

    def part(self, section: str, table: str, result: Result) -> Part:
        names, rows = result
        columns = self.catalog.tables[table]
        if not columns.keys() >= set(names):
            self.catalog.expire()
            raise Moved(f"the columns of {table} have changed")
        for at, name in enumerate(names):
            if convert := values.TO_WIRE.get(columns[name].kind):
                rows = [row if row[at] is None else (*row[:at], convert(row[at]), *row[at + 1 :]) for row in rows]
        return Part(section, table, names, rows)

    def parts(self, section: str, table: str, statement: str) -> Iterator[Part]:
        """Each is of a bounded size, however wide the rows are."""
        wide = [name for name, column in self.catalog.tables[table].items() if column.wide]
        names: tuple[str, ...] = ()
        held: list[Row] = []
        size = 0
        for names, rows in self.session.stream(statement, 8 if wide else 4000):
            held += rows
            size += sum(len(row[at] or "") for at in [names.index(n) for n in wide if n in names] for row in rows)
            if size > documents.PIECE_BYTES or len(held) >= 4000:
                yield self.part(section, table, (names, held))
                held, size = [], 0
        if held:
            yield self.part(section, table, (names, held))

    def insert(self, part: Part, *, verb: str = "INSERT", omit: Collection[str] = (), upsert: bool = False) -> None:
        if (table := self.catalog.tables.get(part.table)) is None:
            raise Misfit(f"the replica has no table {one_line(part.table, 64)}")
        for statement in values.statements(self.session.literal, table, part, verb, omit, upsert):
            self.session.write(statement)


def make_marks(hashes: Iterable[str], blocks: Iterable[Row], transactions: Iterable[Row]) -> list[Mark]:
    """From rows of (height, time, hashes...) and of (height, position, hash)."""
    inside: dict[int, list[str | None]] = {}
    for height, _, digest in sorted(transactions, key=lambda row: row[1]):
        inside.setdefault(height, []).append(digest)
    latest = {row[0]: row for row in blocks}
    return [
        Mark.of(height, time, dict(zip(hashes, texts, strict=True)), inside.get(height, []))
        for height, time, *texts in latest.values()
    ]
