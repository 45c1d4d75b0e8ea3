"""Hashes, parsers, table rules and rollback, each against an answer from elsewhere."""

import hashlib
import io
import json
from decimal import ROUND_HALF_UP, Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("MySQLdb", reason="needs the extra: scripts/install mariadb")

from settings.sync import Login
from sync import documents, merkle
from sync.errors import Divergence, Refused
from sync.mariadb import changes, ddl, events, hashes, ledger, state_hash
from sync.mariadb.draft import Draft
from sync.mariadb.layouts import LAYOUTS
from sync.mariadb.session import Session
from sync.mariadb.store import Store
from sync.records import Document, Part, Stream
from tests.support import shared
from tests.support.ledger_model import KINDS, Chain, Indexer
from tests.support.mariadb import LOG, LOGIN, differences, recorded

STREAM = Stream("indexer", "bitcoin", "regtest")


def tuples(rows):
    return [tuple(row.values()) for row in rows]


def test_the_block_hash_vector():
    vector = shared.read("xchain/vectors/block-hash-vectors.json")
    *lists, [previous] = vector["results"]
    before = dict(zip(vector["expected"], previous.values(), strict=True))
    assert (
        hashes.block_hashes(1000, dict(zip(hashes.KEYS, map(tuples, lists), strict=True)), before) == vector["expected"]
    )


def test_the_state_hash_vector():
    vector = shared.read("xchain/vectors/state-hash-vectors.json")
    lists = zip(
        state_hash.listings(frozenset()), map(tuples, vector["results"]), strict=False
    )  # it ends before anchor_invalid
    assert state_hash.of_lists(1000, lists) == vector["expected_state_hash"]


def test_the_examples_of_the_hash_definitions():
    assert (
        hashes.block_hashes(100, {}, None)["ledger_hash"]
        == "6aad50c745635f4e317ecf23679877a1455bca2bab88d50f5fb734432e259715"
    )
    found = hashes.block_hashes(101, {"actions": [(7, None, "SEND")]}, dict.fromkeys(LAYOUTS["indexer"].hashes, "ab"))
    assert found["actions_hash"] == "8417001316fdcd17418edc0298d5235100bde100e642ec2934af199e32cfe444"
    leaves = [merkle.leaf(triple) for triple in ("abc", "def", ("g", None, "i"))]
    assert merkle.root(leaves) == "43ff110aa776086f62a7ee7343bbebe81a9c1a66ac5f018c4924bd61cdf6c075"
    assert hashes.digest({"n": 2**64 - 1}) == hashlib.sha256(b'{"n":18446744073709552000}').hexdigest()


@given(st.lists(st.none() | st.text() | st.integers(-(2**53), 2**53)))
def test_preimages_are_pythons_compact_json(values):
    preimage = {str(at): value for at, value in enumerate(values)}
    text = json.dumps(preimage, separators=(",", ":"), ensure_ascii=False)
    assert hashes.digest(preimage) == hashlib.sha256(text.encode()).hexdigest()


@given(st.integers(1, 40), st.data())
def test_every_proof_leads_to_the_root(count, data):
    leaves = [f"{number:064x}" for number in range(count)]
    node = leaves[at := data.draw(st.integers(0, count - 1))]
    for step in merkle.proof(leaves, at):
        node = hashlib.sha256(
            (step["hash"] + node if step["position"] == "left" else node + step["hash"]).encode()
        ).hexdigest()
    assert node == merkle.root(leaves)


def test_text_sorts_as_mariadb_sorts_it(mariadb):
    texts = ["a", "a\t", "a b", "A", "", "é", "z", "\U0001f600", "\uffff", "a!", None]
    database = mariadb().create(["CREATE TABLE t (v varchar(9)) COLLATE utf8mb4_bin"])
    for text in texts:
        database.sql("INSERT INTO t VALUES (%s)", text)
    assert hashes.in_order([(1, text) for text in texts]) == tuples(database.sql("SELECT 1, v FROM t ORDER BY v"))


@given(st.decimals(-(10**45), 10**45, places=22), st.integers(0, 18))
def test_amounts_round_as_decimals_do(amount, places):
    with localcontext(prec=100, rounding=ROUND_HALF_UP):
        expected = amount.quantize(Decimal("1e-18")).quantize(Decimal(10) ** -places).normalize() + 0
    assert ledger.as_text(ledger.units(f"{amount:f}"), places) == f"{expected:f}"


@pytest.mark.parametrize("kind", LAYOUTS)
def test_the_table_rules_are_those_of_xchain_sync(kind):
    described, layout = shared.read("xchain/tables.json")[kind], LAYOUTS[kind]
    facts = {
        table: group | described["overrides"].get(table, {})
        for group in described["groups"]
        for table in group["tables"]
    }

    def having(name, *values):
        return {table for table, fact in facts.items() if (fact.get(name) in values if values else fact.get(name))}

    scopes = {"block": "block_index", "action": "action_index", "execution": "execution_index", "tx": "tx_index"}
    assert layout.scoped == {table: scopes[facts[table]["scope"]] for table in having("scope", *scopes)}
    assert (layout.schema_version, layout.known) == (described["schema_version"], facts.keys())
    assert ({*layout.counted}, {*layout.pageable}, layout.infra) == (
        having("counted"),
        having("pageable"),
        having("infra"),
    )
    assert ({*layout.local}, {*layout.lookups, *layout.whole}) == (
        having("full", False),
        having("incremental", "whole"),
    )
    assert layout.changing == having("mutated") | having("backdated")
    assert kind == "decoder" or dict(changes.UPDATED).keys() == having("mutated")


TRICKY = st.text('"\\{}[],: é\n', max_size=8)
VALUES = st.recursive(
    st.none() | st.integers() | TRICKY,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TRICKY, inner, max_size=2),
    max_leaves=4,
)
TABLES = st.dictionaries(
    TRICKY, st.lists(st.fixed_dictionaries({"a": VALUES, "},{": VALUES}), min_size=1, max_size=6), max_size=3
)


def parse(data, piece):
    stream, tables = io.BytesIO(data), {}
    document = documents.read(lambda size: stream.read(min(size, piece)))
    for part in document.parts:
        tables.setdefault(part.table, []).extend(part.objects())
    return document.fields | {"tables": tables}


@given(TABLES, VALUES, st.integers(1, 80), st.sampled_from([{"separators": (",", ":")}, {}, {"indent": 1}]))
def test_a_document_reads_as_json_does_however_it_is_cut(tables, field, piece, style):
    whole = {"before": field, "tables": tables, "after": 1}
    assert parse(json.dumps(whole, **style).encode(), piece) == whole


@given(TABLES)
def test_a_document_is_written_as_json(tables):
    parts = [Part("tables", name, tuple(row), tuples([row])) for name, rows in tables.items() for row in rows]
    written = b"".join(documents.write(Document({"v": 1}, parts, ("tables", "updated_rows"))))
    assert json.loads(written) == {"v": 1, "tables": tables, "updated_rows": {}}


@given(TABLES, st.data())
def test_a_damaged_document_is_refused_or_read_as_json_reads_it(tables, data):
    text = json.dumps({"v": 1, "tables": tables}, separators=(",", ":")).encode()
    at = data.draw(st.integers(0, len(text) - 1))
    damaged = (
        text[:at]
        + data.draw(st.sampled_from([b"", b",", b"]", b"}", b'"', b"{"]))
        + text[at + data.draw(st.sampled_from([0, 1, 999])) :]
    )
    try:
        found = parse(damaged, 16)
    except Refused:
        return
    assert {"tables": {}} | json.loads(damaged) == found


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TABLE t (a int); DROP DATABASE x",
        "CREATE TABLE t (a int) SELECT 1 AS a",
        "CREATE TABLE t (a int) AS SELECT user FROM mysql.user",
        "CREATE TABLE t LIKE mysql.user",
        "CREATE TABLE t (LIKE mysql.user)",
        "CREATE OR REPLACE TABLE t (a int)",
        "CREATE TEMPORARY TABLE t (a int)",
        "CREATE TABLE other (a int)",
        "CREATE TABLE mysql.t (a int)",
        "CREATE TABLE t (a int /*! ) SELECT (1 */)",
        "CREATE TABLE t (a int /*M!100000 , b int */)",
        "CREATE TABLE t (a int -- x\n)",
        "CREATE TABLE t (a int # x\n)",
        "CREATE TABLE t (a int NOT /*! , b int */ NULL, PRIMARY /*! x */ KEY (a))",
        "CREATE TABLE t (a int) ENGINE=FEDERATED CONNECTION='mysql://host/db/t'",
        "CREATE TABLE t (a int) ENGINE=MERGE UNION=(u)",
        "CREATE TABLE t (a int) DATA DIRECTORY='/tmp'",
        "CREATE TABLE t (a int) PARTITION BY HASH(a)",
        "CREATE TABLE t (a text DEFAULT (LOAD_FILE('/etc/passwd')))",
        "CREATE TABLE t (a int DEFAULT (SELECT 1))",
        "CREATE TABLE t (a int DEFAULT (@x))",
        "CREATE TABLE t (a int DEFAULT nextval(s))",
        "CREATE TABLE t (a int CHECK (sleep(9) = 0))",
        "CREATE TABLE t (a datetime GENERATED ALWAYS AS (current_timestamp()) VIRTUAL)",
        "CREATE TABLE t (a int, FOREIGN KEY (a) REFERENCES other.u (id))",
        "CREATE TABLE t (`a b` int)",
        "CREATE TABLE t (a int DEFAULT " + "(" * 5000 + "1" + ")" * 5000 + ")",
        "CREATE TRIGGER t BEFORE INSERT ON u FOR EACH ROW SET @a = 1",
        "",
        None,
    ],
    ids=lambda text: str(text)[:60],
)
def test_ddl_beyond_a_plain_table_is_refused(text, no_collection):
    with pytest.raises(Divergence, match="not a plain table"):
        ddl.parse("t", text)


VARIED = """CREATE TABLE varied (id int AUTO_INCREMENT,
    a enum('x,)','y''\\\\') NOT NULL DEFAULT 'x,)' COMMENT '/* -- ;',
    b decimal(10,2) DEFAULT -1.5, c json, d timestamp(3) NOT NULL DEFAULT now(3) ON UPDATE now(3), e bit(1) DEFAULT 0,
    f int(5) unsigned zerofill, g text, h int AS (coalesce(b, 0) + if(b IS NULL, 1, 2)) STORED,
    i mediumint unsigned, j binary(4),
    KEY (id), FULLTEXT (g), UNIQUE (g(20)), CONSTRAINT q CHECK (b <> 0)) ROW_FORMAT=DYNAMIC"""


def test_accepted_ddl_makes_the_same_table(mariadb):
    source = mariadb().create([*recorded("decoder", "1-height-12/schema")["tables"].values(), VARIED])
    indexer = mariadb().create(recorded("indexer", "1-height-12/schema")["tables"].values())
    for database in (source, indexer):
        copy = mariadb().create()
        for name in database.names():
            shown = database.sql(f"SHOW CREATE TABLE {name}")[0]["Create Table"]
            definition = ddl.parse(name, shown)
            copy.sql(definition.create(keys=False))
            if definition.keys:
                copy.sql(definition.add(definition.keys))
            made = copy.sql(f"SHOW CREATE TABLE {name}")[0]["Create Table"]
            assert made.split() == [word for word in shown.split() if not word.startswith("AUTO_INCREMENT=")]


@pytest.mark.parametrize("seed", range(4))
def test_events_and_rollbacks_leave_the_rows_of_a_chain_that_never_forked(mariadb, seed):
    chain = Chain(seed, 2)
    source, twin = (Indexer(mariadb()).show(chain) for _ in range(2))
    replica = twin.database
    replica.sql("CREATE TABLE sync_state (state_key varchar(64) PRIMARY KEY, state_value text)")
    unsent = [*LOG, "markets", "pubkeys", "index_memos", "index_transactions", "index_pubkeys", "index_actions"]
    with (
        Session(Login(*LOGIN.values()), source.database.name) as theirs,
        Session(Login(*LOGIN.values()), replica.name) as ours,
    ):
        reader, writer = Store(theirs, STREAM), Store(ours, STREAM)
        for _ in range(45):
            if chain.height > 5 and chain.rng.random() < 0.3:
                source.show(chain.drop(chain.rng.randint(1, 4)))
                Draft(writer, None).roll_back(chain.height)
            else:
                source.show(chain.mine(1, chain.rng.choices(KINDS, k=chain.rng.choice([0, 1, 12]))))
                [event] = json.loads(documents.encode(events.build(reader, [reader.tip()], chain.height)))
                Draft(writer, None).apply(events.merge([events.parse(STREAM, writer.layout, event)]))
            assert not differences(replica.content(unsent), source.database.content(unsent))


def test_events_built_late_carry_each_credit_once_and_merge_into_the_same_rows(mariadb):
    chain = Chain(5, 1)
    source, twin = (Indexer(mariadb()).show(chain) for _ in range(2))
    source.show(chain.mine(12, ["stake", "unstake", "edit", "slash", "reward", "reconcile"]))
    with Session(Login(*LOGIN.values()), source.database.name) as session:
        reader = Store(session, STREAM)
        sent = json.loads(documents.encode(events.build(reader, reader.marks(2, 13), 13)))
    refunds = [row for event in sent for row in event["data"].get("credits", ())]
    assert len(refunds) == source.database.value("SELECT COUNT(*) - 1 FROM credits") > 3
    with Session(Login(*LOGIN.values()), twin.database.name) as session:
        writer = Store(session, STREAM)
        Draft(writer, None).apply(events.merge([events.parse(STREAM, writer.layout, event) for event in sent]))
    assert not differences(
        twin.database.content([*LOG, "index_pubkeys"]), source.database.content([*LOG, "index_pubkeys"])
    )


def test_a_rollback_sweeps_what_hangs_on_lost_rows(mariadb):
    chain = Chain(1, 1).mine(3, ["issue", "order", "order", "pubkey", "pubkey"])
    kept, last = len(chain.blocks[1].tables["actions"]), len(chain.blocks[-1].tables["actions"])
    database, twin = Indexer(mariadb()).show(chain).database, Indexer(mariadb()).show(chain)
    expected = twin.show(chain.drop(2)).database
    mirrors = {
        "icons (token_id int)": ["(1)", "(4)"],
        "attest_validator_stats (last_updated_block int)": ["(2)", "(3)"],
        "price_snapshots (reference_chain text, reference_block int)": ["('BTC', 2), ('LTC', 3)", "('BTC', 3)"],
        "oracle_prices (source_chain text, action_index int)": [
            f"('BTC', {kept}), ('LTC', {last})",
            f"('BTC', {kept + 1})",
        ],
        "cross_chain_calls (source_chain text, source_action_index int)": [f"('LTC', {last})", f"('BTC', {last})"],
        "cross_chain_matches (a_chain text, a_action_index int, b_chain text, b_action_index int)": [
            f"('BTC', 1, 'LTC', {last})",
            f"('LTC', 1, 'BTC', {last}), ('BTC', {last}, 'LTC', 1)",
        ],
    }
    for table, (stays, goes) in mirrors.items():
        for target, rows in ((database, f"{stays}, {goes}"), (expected, stays)):
            target.sql(f"CREATE TABLE {table}")
            target.sql(f"INSERT INTO {table.split()[0]} VALUES {rows}")
    assert {"markets", "pubkeys"} <= differences(database.content(), expected.content()).keys()
    with Session(Login(*LOGIN.values()), database.name) as session:
        Draft(Store(session, STREAM), None).roll_back(2)
    assert not differences(database.content(["index_transactions"]), expected.content(["index_transactions"]))
