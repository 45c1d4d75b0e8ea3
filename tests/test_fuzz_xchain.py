"""Damaged events, snapshots and table definitions of XChain are refused with a cause, or leave the hashed rows."""

import gzip
import json
from collections import Counter
from contextlib import suppress

import pytest

from sync import service
from sync.client.listener import Listener
from sync.client.peer import Peer
from sync.errors import Divergence, Refused
from sync.hub import Hub
from sync.mariadb import ddl, schema
from sync.mariadb.layouts import REWARD_IDENTITY
from tests.support import mutation
from tests.support.mariadb import recorded
from tests.support.mutation import Mutator, reworded, tries
from tests.support.recorded_server import STAGES, RecordedServer, events

pytestmark = pytest.mark.usefixtures("no_collection")

KINDS = ("indexer", "decoder")
_LEDGER = (
    "SELECT '{0}', t.action_index, a.address, k.tick, t.amount FROM {0} t JOIN actions p USING (action_index) "
    "LEFT JOIN index_addresses a ON a.id = t.address_id LEFT JOIN index_tickers k ON k.id = t.tick_id"
)
# What the block hashes cover, in part. A credit may also be a refund, which comes later.
HASHED = " UNION ALL ".join(map(_LEDGER.format, ("debits", "escrows"))) + " ORDER BY 1, 2, 3, 4, 5"


class Undo(Exception):
    pass


@pytest.fixture
def replica_of(network):
    """A replica at block 12, as a client holds it."""

    def make(kind):
        source, database = network.enter_context(RecordedServer(kind, STAGES[1])), network.database()
        network.replicate({kind: database}, source)
        [entry] = Hub().entries()
        replica = service.new_follower(service.open_database(entry), [source.url]).replica
        replica.open([])
        network.callback(replica.close)
        return replica, database, source

    return make


def outcome(replica, update):
    """The hashed rows that the update would leave."""
    with suppress(Undo), replica.changing(replica.state().tip, voted=True) as draft:
        draft.apply(update)
        draft.claim_since(update.first, True)
        rows = draft.store.session.rows(HASHED) if replica.layout.is_indexer else []
        raise Undo
    return rows


def heard(peer, message):
    delivered = []
    Listener(peer, lambda event, size: delivered.append(event))._take(message)
    return next((event for event in delivered if event["type"] == "block"), None)


@pytest.mark.parametrize("kind", KINDS)
def test_events(replica_of, kind):
    replica, database, source = replica_of(kind)
    peer = Peer(source.url, replica.stream)
    outcomes = Counter()
    for line in events(kind, STAGES[2]):
        if not (event := heard(peer, line.encode())):
            continue
        mutator, before = Mutator(json.loads(line)), database.content()
        honest = outcome(replica, replica.parse_event(event))
        for rng in tries(3, event["block_index"]):
            message, what = mutator.json(rng)
            with mutation.noting(event["block_index"], what):
                try:
                    if (got := heard(peer, message)) and got["block_index"] == event["block_index"]:
                        with suppress(Refused):  # as a voter's
                            replica.claim(replica.merge([replica.parse_event(got)]), rng.random() < 0.5)
                        assert outcome(replica, replica.merge([replica.parse_event(got)])) == honest
                        outcomes["accepted"] += 1
                except (Refused, Divergence):
                    outcomes["refused"] += 1
        assert database.content() == before
        with replica.changing(replica.state().tip) as draft:
            draft.apply(replica.parse_event(event))
    assert len(outcomes) == 2


def test_tables_that_the_recorded_events_lack(replica_of):
    replica, database, _ = replica_of("indexer")
    event = next(event for event in map(json.loads, events("indexer", STAGES[2])) if event["type"] == "block")
    tables, newest = replica.database.store(replica._session).catalog.tables, event["data"]["actions"][-1]
    names = sorted({*tables, *replica.layout.known}) + ["validator_rewards"] * 10  # which has rules of its own
    usual = ("id", "block_index", "action_index", *REWARD_IDENTITY)
    before, outcomes = database.content(), Counter()
    for rng in tries(100):
        table, section = rng.choice(names), rng.choice(["data", "data", "updated_rows", "edited_rows"])
        texts = {name for name, column in tables.get(table, {}).items() if column.kind != "int"}
        row = {name: newest.get(name, "1" if name in texts else 1) for name in tables.get(table, usual)}
        if rng.random() < 0.7:
            row[rng.choice(list(row))] = rng.choice([None, [], {}, "{x}'", -1, 10**30, 1.5])
        with mutation.noting(section, table, row):
            try:
                update = replica.parse_event(event | {section: event.get(section, {}) | {table: [row]}})
                with suppress(Refused):
                    replica.claim(update, rng.random() < 0.5)
                outcome(replica, update)
                outcomes["accepted"] += 1
            except (Refused, Divergence):
                outcomes["refused"] += 1
    event["data"]["validator_rewards"] = [dict.fromkeys(usual, 1) | {"source_id": []}]
    with pytest.raises(Refused, match="a list or an object in its key"):
        outcome(replica, replica.parse_event(event))
    assert (len(outcomes), database.content()) == (2, before)


@pytest.mark.parametrize("kind", KINDS)
def test_catch_ups(replica_of, kind):
    replica, database, source = replica_of(kind)
    source.stage, peer = STAGES[2], Peer(source.url, replica.stream)
    mutator, before = Mutator(recorded(kind, f"{STAGES[2]}/snapshot-since-13")), database.content()
    with replica.since(peer, 13) as update:
        honest, outcomes = outcome(replica, update), Counter()
    for rng in tries(15):
        body, what = mutator.json(rng)
        source.edit = lambda path, _, body=body: gzip.compress(body, 1)
        with mutation.noting(what):
            with suppress(Refused, Divergence), replica.since(peer, 13) as update:
                replica.claim(update, rng.random() < 0.5)
            try:
                with replica.since(peer, 13) as update:
                    assert outcome(replica, update) == honest
                outcomes["accepted"] += 1
            except (Refused, Divergence):
                outcomes["refused"] += 1
    assert (len(outcomes), database.content()) == (2, before)


@pytest.mark.parametrize("value", [None, 2**64 - 1])
def test_an_id_is_not_made_up_and_cannot_use_up_the_counter(replica_of, value):
    replica, database, _ = replica_of("decoder")
    row = recorded("decoder", f"{STAGES[2]}/source-rows")["events"][0] | {"id": value}
    event = next(event for event in map(json.loads, events("decoder", STAGES[2])) if event["type"] == "block")
    event["data"]["events"], before = [row], database.sql("SHOW CREATE TABLE events")
    with pytest.raises(Refused, match=r"events\.id holds an id that is null, or not below"):
        outcome(replica, replica.parse_event(event))
    assert database.sql("SHOW CREATE TABLE events") == before


def test_bootstraps(replica_of):
    replica, database, source = replica_of("indexer")
    source.stage, peer, before = STAGES[2], Peer(source.url, replica.stream), database.content()
    mutator = Mutator(recorded("indexer", f"{STAGES[2]}/snapshot"))

    def staged():
        with suppress(Undo), replica.staging(peer) as draft:
            rows = draft.store.session.rows(HASHED)
            raise Undo
        return rows

    honest = staged()
    for rng in tries(1):
        body, what = mutator.json(rng)
        source.edit = lambda path, _, body=body: gzip.compress(body, 1) if path.startswith("/snapshot/") else None
        with mutation.noting(what), suppress(Refused, Divergence):
            assert staged() == honest
    assert database.content() == before


SQL = """( ) , ; ' " ` \\ \0 é @a /*! */ -- # . = - [ ] { } : ? < > 0x 1e999 99999999999999999999 b'1' x'f' _utf8 NULL
DEFAULT AS KEY PRIMARY UNIQUE FOREIGN REFERENCES CHECK CONSTRAINT AUTO_INCREMENT SELECT LIKE IN CASE CAST INTERVAL ENUM
SET COMMENT COLLATE CHARACTER USING WITH SYSTEM VERSIONING PARTITION BY DATA DIRECTORY ENGINE CONNECTION SLEEP(0)
NEXTVAL(s) VIRTUAL INDEX FULLTEXT ON UPDATE IF NOT EXISTS"""


def test_table_definitions(replica_of):
    replica, database, _ = replica_of("decoder")
    tables = [pair for kind in KINDS for pair in recorded(kind, f"{STAGES[1]}/schema")["tables"].items()]
    before, outcomes = database.names(), Counter()
    with replica.database.pool.session() as session:
        for rng in tries(200):
            name, text = rng.choice(tables)
            text = reworded(text.replace(f"`{name}`", "`made`"), SQL.split(), rng)
            with mutation.noting(name, text[-400:]):
                try:
                    schema.define(session, "made", ddl.parse("made", text).create())
                except Divergence as error:
                    outcomes[error.reason] += 1
                    continue
                outcomes["made"] += 1
                made = session.rows("SHOW CREATE TABLE made")[0][1]
                session.rows("DROP TABLE made")
                assert "ENGINE=InnoDB" in made
                ddl.parse("made", made)  # as the next copy of the schema does
    assert (set(outcomes), database.names()) == ({"made", "schema-apply-failed"}, before)
