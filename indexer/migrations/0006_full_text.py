"""The full-text indexes that `explorer_api.search_sql` reads. The database keeps them, whoever writes the rows.

SQLite drops a table's triggers and unlisted indexes when a migration rebuilds it, so such a migration must add them again.
"""

from typing import Any

from django.db import migrations

_EXACT = [
    f"CREATE INDEX token_{column} ON indexer_token (chain_id, lower({column}), first_block) WHERE {column} IS NOT NULL"
    for column in ("name", "symbol")
]

# ASCII symbols become spaces, or the parser would keep paths and host names whole. So do JSON's escapes, in events.
_POSTGRESQL = [
    *_EXACT,
    r"""CREATE FUNCTION xchain_words(words text) RETURNS tsvector LANGUAGE sql IMMUTABLE PARALLEL SAFE
        AS $$ SELECT to_tsvector('simple', regexp_replace(words, '[!-/:-@[-`{-~]', ' ', 'g')) $$""",
    # GIN cannot give the newest matches first. So each event also has words that name its run of 1, 16, 256... blocks.
    r"""CREATE FUNCTION xchain_event_words(id bigint, name text, arguments jsonb) RETURNS tsvector LANGUAGE sql IMMUTABLE PARALLEL SAFE
        AS $$ SELECT to_tsvector('simple', regexp_replace(
            left(name || ' ' || jsonb_path_query_array(arguments, 'strict $.** ? (@.type() == "string")')::text, 20000),
            '(\\u....|\\.|[!-/:-@[-`{-~])+', ' ', 'g'
        )) || array_to_tsvector(ARRAY[
            '23:' || (id >> 23)::text, '27:' || (id >> 27)::text, '31:' || (id >> 31)::text,
            '35:' || (id >> 35)::text, '39:' || (id >> 39)::text, '55:' || (id >> 55)::text
        ]) $$""",
    *(
        # Every search reads the whole list of pending entries, so that is kept short.
        f"CREATE INDEX {name}_words ON indexer_{table} USING gin ({words}) WITH (gin_pending_list_limit = 128)"
        for name, table, words in (
            ("token", "token", "xchain_words(coalesce(name, '') || ' ' || coalesce(symbol, ''))"),
            ("abi", "contractabi", "xchain_words(name)"),
            ("signature", "signature", "xchain_words(split_part(text, '(', 1))"),
            ("event", "decodedevent", "xchain_event_words(id, name, arguments)"),
        )
    ),
]


def _fts5(name: str, table: str, words: str, options: str = "") -> list[str]:
    """An index without a copy of the text, which must therefore be given again to remove a row."""
    add = f"INSERT INTO {name} (rowid, words) VALUES (new.id, {words.format('new')});"
    remove = f"INSERT INTO {name} ({name}, rowid, words) VALUES ('delete', old.id, {words.format('old')});"
    return [
        f"CREATE VIRTUAL TABLE {name} USING fts5(words, content='', columnsize=0, tokenize='unicode61 remove_diacritics 0'{options})",
        f"CREATE TRIGGER {name}_insert AFTER INSERT ON {table} BEGIN {add} END",
        f"CREATE TRIGGER {name}_update AFTER UPDATE ON {table} BEGIN {remove} {add} END",
        f"CREATE TRIGGER {name}_delete AFTER DELETE ON {table} BEGIN {remove} END",
        f"INSERT INTO {name} (rowid, words) SELECT id, {words.format(table)} FROM {table}",
    ]


_PREFIXES = ", prefix='2 3'"
_TOKEN_WORDS = "coalesce({0}.name, '') || ' ' || coalesce({0}.symbol, '')"
_NOTE_TOKEN = (
    f"WHEN new.name IS NOT NULL OR new.symbol IS NOT NULL BEGIN INSERT INTO token_text (key, words) VALUES (new.key, {_TOKEN_WORDS.format('new')}) "
    "ON CONFLICT (key) DO UPDATE SET words = excluded.words WHERE words != excluded.words; END"
)
_SQLITE = [
    *_EXACT,
    # FTS5 needs an integer key, which tokens lack. A row outlives its token, which is often replaced by a like one.
    "CREATE TABLE token_text (id integer PRIMARY KEY, key blob NOT NULL UNIQUE, words text NOT NULL)",
    f"INSERT INTO token_text (key, words) SELECT key, {_TOKEN_WORDS.format('t')} FROM indexer_token t WHERE name IS NOT NULL OR symbol IS NOT NULL ORDER BY first_block",
    f"CREATE TRIGGER token_text_insert AFTER INSERT ON indexer_token {_NOTE_TOKEN}",
    f"CREATE TRIGGER token_text_update AFTER UPDATE OF name, symbol ON indexer_token {_NOTE_TOKEN}",
    *_fts5("token_words", "token_text", "{0}.words", _PREFIXES),
    *_fts5("abi_words", "indexer_contractabi", "{0}.name", _PREFIXES),
    *_fts5("signature_words", "indexer_signature", "substr({0}.text, 1, instr({0}.text, '(') - 1)", _PREFIXES),
    *_fts5(
        "event_words",
        "indexer_decodedevent",
        "substr({0}.name || ' ' || coalesce((SELECT group_concat(atom, ' ') FROM json_tree({0}.arguments) WHERE type = 'text'), ''), 1, 20000)",
    ),
]


def create(apps: Any, editor: Any) -> None:
    for statement in _SQLITE if editor.connection.vendor == "sqlite" else _POSTGRESQL:
        editor.execute(statement, None)


class Migration(migrations.Migration):
    dependencies = [("indexer", "0005_statistics")]
    operations = [migrations.RunPython(create)]
