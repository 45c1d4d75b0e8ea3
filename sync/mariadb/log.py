"""The transparency log's tables, in an indexer database."""

from collections.abc import Sequence

from sync.mariadb.layouts import INDEXER
from sync.mariadb.store import Store
from sync.records import Json, Mark, Part

_ID = "id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY"
_EPOCH = "start_block BIGINT NOT NULL, end_block BIGINT NOT NULL"
_TABLES = {
    "sync_meta": f"""{_ID}, block_index BIGINT UNSIGNED NOT NULL UNIQUE, block_time BIGINT UNSIGNED,
        ledger_hash VARCHAR(64), actions_hash VARCHAR(64), contract_hash VARCHAR(64),
        logged_at DATETIME DEFAULT CURRENT_TIMESTAMP""",
    "merkle_epochs": f"""{_ID}, epoch BIGINT NOT NULL UNIQUE, {_EPOCH}, merkle_root VARCHAR(64) NOT NULL,
        leaf_count INT NOT NULL, created_at TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP""",
    "merkle_reorgs": f"""{_ID}, reorg_block BIGINT NOT NULL, epoch BIGINT NOT NULL, {_EPOCH},
        old_root VARCHAR(64) NOT NULL, new_root VARCHAR(64), detected_at TIMESTAMP NULL DEFAULT CURRENT_TIMESTAMP,
        KEY (epoch)""",
}
ENTRY = ("block_index", "block_time", *INDEXER.hashes)
_COLUMNS = ", ".join(f"m.{column}" for column in ENTRY)


def create_tables(store: Store) -> None:
    for name in _TABLES.keys() - store.catalog.tables.keys():
        store.session.rows(f"CREATE TABLE IF NOT EXISTS {name} ({_TABLES[name]}) ENGINE=InnoDB")
        store.catalog.expire()


def match_blocks(store: Store, first: int) -> None:
    """On a replica. A source's log can lag behind its blocks, or keep an orphan, so the verified blocks decide."""
    text = "LEFT((SELECT i.hash FROM index_transactions i WHERE i.id = b.{}), 64)".format
    values = ["b.block_time", *map(text, INDEXER.hashes.values())]
    pairs = [f"m.{column} = {value}" for column, value in zip(ENTRY[1:], values, strict=True)]
    store.run(
        [
            "DELETE m FROM sync_meta m LEFT JOIN blocks b ON b.block_index = m.block_index "
            "WHERE m.block_index >= {first} AND b.block_index IS NULL",
            f"UPDATE sync_meta m JOIN blocks b ON b.block_index = m.block_index SET {', '.join(pairs)} "
            "WHERE m.block_index >= {first}",
        ],
        first=first,
    )


class StoredLog:
    def __init__(self, store: Store) -> None:
        self._store = store

    def span(self) -> range:
        rows = self._store.run(["SELECT MIN(m.block_index), MAX(m.block_index) FROM sync_meta m"])[0]
        return range(rows[0][0], rows[0][1] + 1) if rows and rows[0][0] is not None else range(0)

    def entries(self, first: int, last: int) -> list[Mark]:
        query = f"SELECT {_COLUMNS} FROM sync_meta m WHERE m.block_index BETWEEN {{first}} AND {{last}} ORDER BY 1"
        rows = self._store.run([query], first=first, last=last)[0]
        return [Mark(height, time, dict(zip(INDEXER.hashes, hashes, strict=True))) for height, time, *hashes in rows]

    def page(self, skip: int, count: int) -> tuple[int, list[Json]]:
        query = f"SELECT {_COLUMNS}, m.logged_at FROM sync_meta m ORDER BY 1 DESC LIMIT {{skip}}, {{count}}"
        total, rows = self._store.run(["SELECT COUNT(*) FROM sync_meta m", query], skip=skip, count=count)
        return total[0][0] if total else 0, Part("", "", (*ENTRY, "logged_at"), rows).objects()

    def holes(self) -> list[int]:
        span = self.span()
        query = (
            "SELECT DISTINCT b.block_index FROM blocks b LEFT JOIN sync_meta m ON m.block_index = b.block_index "
            "WHERE b.block_index >= {first} AND b.block_index < {end} AND m.block_index IS NULL ORDER BY 1"
        )
        return [height for (height,) in self._store.run([query], first=span.start, end=span.stop)[0]]

    def add(self, marks: Sequence[Mark]) -> None:
        rows = [(mark.height, mark.time, *mark.hashes.values()) for mark in marks]
        self._store.insert(Part("", "sync_meta", ENTRY, rows), upsert=True)

    def prune(self, first: int) -> None:
        self._store.session.rows(
            "INSERT INTO merkle_reorgs (reorg_block, epoch, start_block, end_block, old_root) "
            f"SELECT {first:d}, epoch, start_block, end_block, merkle_root FROM "
            f"merkle_epochs WHERE end_block >= {first:d} "
            "AND epoch NOT IN (SELECT epoch FROM merkle_reorgs WHERE new_root IS NULL)",
            f"DELETE FROM merkle_epochs WHERE end_block >= {first:d}",
            f"DELETE FROM sync_meta WHERE block_index >= {first:d}",
        )

    def forget(self, last: int) -> None:
        self._store.session.rows(f"DELETE FROM sync_meta WHERE block_index <= {last:d}")

    def epoch(self, number: int | None = None) -> Json | None:
        if not self._store.catalog.has("merkle_epochs"):
            return None
        where = "" if number is None else f"WHERE epoch = {number:d}"
        [(names, rows)] = self._store.session.results(
            [f"SELECT * FROM merkle_epochs {where} ORDER BY epoch DESC LIMIT 1"]
        )
        return dict(zip(names, rows[0], strict=True)) if rows else None

    def commit_epoch(self, number: int, marks: Sequence[Mark], root: str) -> None:
        columns = ("epoch", "start_block", "end_block", "merkle_root", "leaf_count")
        row = (number, marks[0].height, marks[-1].height, root, len(marks))
        self._store.insert(Part("", "merkle_epochs", columns, [row]), upsert=True)
        self._store.session.rows(
            f"UPDATE merkle_reorgs SET new_root = '{root}' WHERE epoch = {number:d} AND new_root IS NULL"
        )
