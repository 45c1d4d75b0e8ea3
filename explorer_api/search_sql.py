"""Full-text search in the database: FTS5 on SQLite, and GIN on PostgreSQL. The migration `full_text` makes the indexes.

Each function reads a bounded number of rows, however many match.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db import connection

from indexer.models import Chain
from xchain.core import keys
from xchain.core.database import is_sqlite

_BETWEEN_WORDS = re.compile(r"[\s\x00-/:-@\[-`{-\x7f]+")
_SHORTEST_PREFIX = 2
_RUN_SHIFTS = (23, 27, 31, 35, 39)  # of a key, to name a run of blocks as xchain_event_words does


class Names(NamedTuple):
    """A table that has a name to search. In the SQL, its alias is `t`."""

    table: str
    key: str
    fts5: str
    join: str  # from FTS5's table, `w`
    words: str  # PostgreSQL's indexed text


TOKENS = Names(
    "indexer_token",
    "key",
    "token_words",
    "token_text x ON x.id = w.rowid CROSS JOIN indexer_token t ON t.key = x.key AND coalesce(name, symbol) NOT NULL",
    "coalesce(name, '') || ' ' || coalesce(symbol, '')",
)
ABIS = Names("indexer_contractabi", "id", "abi_words", "indexer_contractabi t ON t.id = w.rowid", "name")
SIGNATURES = Names(
    "indexer_signature", "id", "signature_words", "indexer_signature t ON t.id = w.rowid", "split_part(text, '(', 1)"
)


def words_in(text: str) -> list[str]:
    """None holds a quote or an operator, so any can stand in a query."""
    return [word for word in _BETWEEN_WORDS.split(text) if any(map(str.isalnum, word))]


def tokens_called(chain: Chain, text: str, limit: int) -> list[bytes]:
    """Those whose whole symbol or name it is, the oldest first: a copy of a token comes after it."""
    walks = [
        f"SELECT * FROM (SELECT key, first_block FROM indexer_token WHERE chain_id = %s AND {column} IS NOT NULL "
        f"AND lower({column}) = lower(%s) ORDER BY first_block LIMIT {limit:d}) AS by_{column}"
        for column in ("symbol", "name")
    ]
    return _column(f"{' UNION '.join(walks)} ORDER BY 2, 1 LIMIT {limit:d}", [chain.pk, text] * 2)


def named(names: Names, chain: Chain | None, words: Sequence[str], limit: int) -> list[Any]:
    """The keys of some rows that have all the words, and then of some in which the last word goes on."""
    if is_sqlite():
        rows = f"{names.fts5} w CROSS JOIN {names.join} WHERE w.words MATCH %s"
    else:
        # OFFSET keeps LIMIT from the planner, which would scan the table in hope of early matches.
        match = f"xchain_words({names.words}) @@ to_tsquery('simple', %s)"
        rows = f"(SELECT * FROM {names.table} WHERE {match} OFFSET 0) t WHERE true"
    statement = f"SELECT t.{names.key} FROM {rows}{f' AND t.chain_id = {chain.pk:d}' if chain else ''} LIMIT {limit:d}"
    found = _column(statement, [_query(words)])
    if len(found) < limit and len(words[-1]) >= _SHORTEST_PREFIX:
        found += _column(statement, [_query(words) + ("*" if is_sqlite() else ":*")])
    return list(dict.fromkeys(found))


def events(chain: Chain, words: Sequence[str], limit: int) -> list[int]:
    """The keys of the newest decoded events that have all the words."""
    bounds = chain.bounds()
    if is_sqlite():
        statement = "SELECT rowid FROM event_words WHERE words MATCH %s AND rowid BETWEEN %s AND %s ORDER BY rowid DESC"
        return _column(f"{statement} LIMIT {limit:d}", [_query(words), *bounds])
    # A query in which PostgreSQL sees no word would leave the runs alone to match.
    latest = "SELECT max(id) FROM indexer_decodedevent WHERE id BETWEEN %s AND %s"
    (newest,) = _column(
        f"SELECT CASE WHEN numnode(to_tsquery('simple', %s)) > 0 THEN ({latest}) END", [_query(words), *bounds]
    )
    if newest is None:
        return []
    # Ever longer runs of the newest blocks, so that a common word is not collected from the whole chain.
    shifts = [shift for shift in _RUN_SHIFTS if (newest - bounds[0]) >> shift > 1]
    runs = [f"'{shift}:{newest >> shift}' | '{shift}:{(newest >> shift) - 1}'" for shift in shifts]
    match = "xchain_event_words(id, name, arguments) @@ (to_tsquery('simple', %s) && %s::tsquery)"
    statement = f"SELECT id FROM (SELECT id FROM indexer_decodedevent WHERE {match} OFFSET 0) t ORDER BY id DESC"
    for run in (*runs, f"'{keys.CHAIN_SHIFT}:{chain.pk}'"):
        if len(found := _column(f"{statement} LIMIT {limit:d}", [_query(words), run])) == limit:
            break
    return found


def _query(words: Sequence[str]) -> str:
    return " ".join(f'"{word}"' for word in words) if is_sqlite() else " & ".join(f"'{word}'" for word in words)


def _column(statement: str, parameters: Sequence[Any]) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return [row[0] for row in cursor.fetchall()]
