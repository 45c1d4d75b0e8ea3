"""The tables and columns that a database has now."""

import re
import time
from dataclasses import dataclass
from functools import lru_cache

from sync.mariadb.session import Session

_KINDS = {
    "int": "tinyint smallint mediumint int bigint year",
    "float": "float double",
    "binary": "binary varbinary tinyblob blob mediumblob longblob",
    "time": "date time datetime timestamp",
    "set": "set",
    "bit": "bit",
    "json": "longtext",  # MariaDB's JSON is an alias for it
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
_WIDE = re.compile("(medium|long)?(text|blob)")
_FRESH_SECONDS = 30
_TABLES = "SHOW FULL TABLES WHERE Table_type = 'BASE TABLE'"


@dataclass(frozen=True)
class Column:
    kind: str  # a key of _KINDS, or "text"
    wide: bool
    generated: bool
    automatic: bool
    unique: bool


Table = dict[str, Column]


class Catalog:
    def __init__(self, session: Session) -> None:
        (_, names), (_, columns) = session.results([
            _TABLES,
            "SELECT table_name, column_name, data_type, column_type, is_generated, extra, column_key "
            "FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY ordinal_position",
        ])  # fmt: skip
        self.tables: dict[str, Table] = {name: {} for name, _ in names}
        for table, name, data_type, full_type, generated, extra, key in columns:
            kind = "binary" if data_type == "bit" and full_type != "bit(1)" else _KIND_OF.get(data_type, "text")
            wide, unique = bool(_WIDE.fullmatch(data_type)), key in ("PRI", "UNI")
            column = Column(kind, wide, generated != "NEVER", "auto_increment" in extra, unique)
            self.tables.get(table, {})[name] = column
        self._expires = time.monotonic() + _FRESH_SECONDS
        self._fits: dict[str, bool] = {}

    def is_current(self, session: Session) -> bool:
        return time.monotonic() < self._expires and {name for name, _ in session.rows(_TABLES)} == self.tables.keys()

    def expire(self) -> None:
        self._expires = 0

    def has(self, table: str, *columns: str) -> bool:
        return table in self.tables and all(column in self.tables[table] for column in columns)

    def fits(self, template: str) -> bool:
        """Whether all that the SQL names exists. It must give tables one-letter aliases, and use them."""
        if template not in self._fits:
            self._fits[template] = all(self.has(table, *columns) for table, columns in needs(template).items())
        return self._fits[template]


@lru_cache(maxsize=1024)
def needs(template: str) -> dict[str, set[str]]:
    aliases = {alias: table for table, alias in re.findall(r"\b(?:FROM|JOIN|UPDATE) (\w+) ([a-z])\b", template)}
    found: dict[str, set[str]] = {table: set() for table in aliases.values()}
    for alias, column in re.findall(r"\b([a-z])\.(\w+)", template):
        found[aliases[alias]].add(column)
    return found
