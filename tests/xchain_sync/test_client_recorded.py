"""A client whose one source plays xchain-sync's recorded traffic, honestly or not."""

import gzip
import json
import time

import pytest
from django.core.management import CommandError

from tests.support.mariadb import content, differences, recorded
from tests.support.processes import command, eventually
from tests.support.recorded_server import KINDS, STAGES, events

pytestmark = pytest.mark.usefixtures("sqlite")


def carried(kind, stage):
    """The source's rows, as xchain-sync sends them."""
    tables = recorded(kind, f"{STAGES[stage]}/source-rows")
    tables["transactions"] = [
        r | {"amount": 2**53} if r.get("amount") == 2**53 + 1 else r for r in tables["transactions"]
    ]
    return tables


def ends_with(replica, tables, without=()):
    expected = content(tables, without)
    try:
        eventually(lambda: replica.content(without) == expected, 20)
    finally:
        assert not differences(replica.content(without), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_it_follows_the_recorded_traffic(network, old, kind):
    source, replica = old(1, kind), network.database()
    client = network.client({kind: replica}, source, SYNC_API_KEY="own-key", VALIDATOR_ID="validator-1")
    ends_with(replica, carried(kind, 1))
    eventually(lambda: source.sockets)
    source.send("{", "[]", '{"type":"block","block_index":"13"}', '{"type":"other"}')
    for stage, height in ((2, 30), (3, 26), (4, 31)):
        source.play(STAGES[stage])
        client.reaches(height, kind)
    ends_with(replica, carried(kind, 4), without=["state_tree_nodes"])

    status = client.status(kind)
    theirs = recorded(kind, f"{STAGES[4]}/client-status")
    assert {name: status[name] for name in theirs.keys() - {"table_counts", "last_updated"}}.items() <= theirs.items()
    assert (status["trust"], "which chain is real" in status["rests_on_one_source"]) == ("single-source", True)
    assert "SECURITY:" in client.process.output
    assert sum("/snapshot/" in path and "since" not in path for _, path, *_ in source.requests) == 1
    eventually(lambda: '{"type":"heartbeat","appliedBlock":31}' in source.heard)
    assert (
        json.loads(next(body for method, *_, body in source.requests if method == "POST"))["validator_id"]
        == "validator-1"
    )
    assert "own-key" not in str(source.requests)
    if kind == "indexer":
        roots = {
            row["block_index"]: row["state_root"]
            for row in recorded(kind, f"{STAGES[4]}/source-rows")["state_tree_roots"]
        }
        assert replica.value("SELECT state_root FROM state_tree_roots WHERE block_index = 31") == roots[31]


@pytest.mark.parametrize("kind", KINDS)
def test_it_catches_up_and_recovers_from_a_reorg_while_stopped(network, old, kind):
    source, replica = old(1, kind), network.database()
    for stage, height in ((1, 12), (2, 30), (4, 31)):
        source.stage = STAGES[stage]
        assert f"at block {height}" in network.replicate({kind: replica}, source)
        ends_with(replica, carried(kind, stage), without=["state_tree_nodes"])
    assert any(path.endswith("/since/27") for _, path, *_ in source.requests)


@pytest.mark.parametrize("kind", KINDS)
def test_it_takes_over_the_replica_of_xchain_sync_and_completes_it(network, kind):
    source = network.database().stage(kind, STAGES[4], without=())
    replica = network.database().stage(kind, STAGES[0]).hold(recorded(kind, "replica-rows"))
    replica.sql("CREATE TABLE sync_state (state_key varchar(64) PRIMARY KEY, state_value text, updated_at datetime)")
    assert differences(replica.content(), source.content())
    server = network.server({kind: source})
    network.replicate({kind: replica}, server)
    assert not differences(replica.content(), source.content())
    assert server.status(kind)["snapshots_served"] == 0


def is_data(path):
    """A snapshot or a catch-up, and not a look at old blocks."""
    return path.startswith("/snapshot/") and "skip_lookups" not in path


def on_data(change):
    def edit(path, body):
        if is_data(path):
            change(body)

    return edit


def edit(table, column, value, at=0):
    return on_data(lambda body: body["tables"][table][at].update({column: value}))


def add(table, row):
    return on_data(lambda body: body["tables"].setdefault(table, []).append(row))


CREDIT = {"action_index": 2, "address_id": 1, "tick_id": 1, "amount": "5"}
RECOMPUTE = "local-recompute-divergence"


@pytest.mark.parametrize(
    ("stage", "lie", "reason"),
    [
        (0, edit("credits", "amount", "1", 5), RECOMPUTE),
        (0, edit("index_addresses", "address", "thief"), RECOMPUTE),
        (0, edit("contract_state", "state_value", "x"), RECOMPUTE),
        (0, add("credits", CREDIT | {"action_index": 999}), RECOMPUTE),
        (0, edit("balances", "amount", "1", 3), "balance-divergence"),
        (0, add("balances", {"id": 999, "address_id": 77, "tick_id": 1, "amount": "5"}), "balance-divergence"),
        (1, edit("credits", "amount", "1", 9), RECOMPUTE),
        (
            1,
            lambda path, body: body.update(since_block=14) if path.endswith("/13") else None,
            "catchup-since-block-mismatch",
        ),
    ],
)
def test_a_lie_in_a_snapshot_or_catch_up_halts_before_it_is_visible(network, old, stage, lie, reason):
    source, replica = old(1), network.database()
    if stage:
        network.replicate(replica, source)
    before, source.stage, source.edit = replica.content(), STAGES[2], lie
    with pytest.raises(CommandError, match=reason):
        network.replicate(replica, source)
    assert (replica.content(), replica.halt(), network.database.existing()) == (before, reason, [replica.name])

    source.edit = lambda path, body: None
    with pytest.raises(CommandError, match="halt clear"):
        command("replicate")
    assert reason in command("halt", "clear", "--stream", "indexer/bitcoin/regtest")
    assert "at block 30" in command("replicate")


def zipped(change):
    return lambda path, body: change(json.dumps(body).encode()) if is_data(path) else None


def with_rows(text):
    return zipped(lambda data: gzip.compress(data.replace(b'"tables": {', b'"tables": {' + text, 1)))


STATUSES, FLOOD = b'"order_statuses": [', b'{"action_index":30,"order_action_index":1,"status_id":1},' * 400_000

MALFORMED = {
    "cut short or is not gzip": zipped(lambda data: gzip.compress(data)[:-900]),
    "cut short": zipped(lambda data: gzip.compress(data[:-900])),
    "CRC check failed": zipped(lambda data: gzip.compress(data)[:-8] + bytes(8)),
    "goes on after": zipped(lambda data: gzip.compress(data + b"{}")),
    "run of spaces": with_rows(b" " * 2**22),
    "larger than 64 MiB": with_rows(b'"sends": [{"a":"' + b"a" * 2**27),
    "expands too far": zipped(lambda data: gzip.compress(data.replace(STATUSES, STATUSES + FLOOD))),
    "not valid JSON": with_rows(b'"mints": [' + b'{"a":' * 9000 + b"1" + b"}" * 9000 + b"],"),
    "schema version": on_data(lambda body: body.update(schema_version=8)),
    "too long": edit("sends", "amount", "1" * 300),
    "Data truncated": edit("sends", "amount", "1" + " " * 300),
    "not of its type": edit("sends", "tick_id", "1"),
    "Out of range": edit("sends", "tick_id", 2**64),
    "same keys": edit("sends", "extra", 1, 1),
    "has no column": on_data(lambda body: [row.update({"a`) VALUES (1); --": 1}) for row in body["tables"]["sends"]]),
    "conflicts": edit("transactions", "tx_index", 39),
    "does not belong": add("sync_halt", {"id": 1}),
}


def test_malformed_input_is_refused_with_its_cause_and_changes_nothing(network, old):
    source, empty, started = old(1), network.database(), network.database()
    network.replicate(started, source)
    source.stage, before = STAGES[2], started.content()
    for cause, source.edit in MALFORMED.items():
        for replica, expected in ((empty, {}), (started, before)):
            with pytest.raises(CommandError, match=cause):
                network.replicate(replica, source)
            assert (replica.content(), replica.halt()) == (expected, None), cause
    for cause, source.edit in {
        "is no refund": add("credits", CREDIT),
        "is before blocks": edit("sends", "action_index", 2),
        "an action has block_index 3": edit("actions", "block_index", 3, -1),
        "is past blocks": edit("sends", "action_index", 999),
        "do not change in place": lambda path, body: (
            body["updated_rows"].update(debits=[CREDIT]) if path.endswith("/13") else None
        ),
    }.items():
        with pytest.raises(CommandError, match=cause):
            network.replicate(started, source)
        assert started.content() == before, cause
    source.edit = lambda path, body: None
    with pytest.raises(CommandError, match="snapshot-too-large"):
        network.replicate(empty, source, SNAPSHOT_MAX_CONTENT="1000")


def test_ddl_that_is_not_a_plain_table_halts(network, old):
    source, replica = old(1), network.database()
    source.edit = lambda path, body: (
        body["tables"].update(x="CREATE TABLE `x` SELECT * FROM mysql.user") if "schema" in path else None
    )
    with pytest.raises(CommandError, match="schema-apply-failed"):
        network.replicate(replica, source)
    assert replica.names() == ["sync_halt", "sync_state"]


@pytest.mark.parametrize(
    ("old_text", "new_text", "reason"),
    [
        ('"amount":"', '"amount":"1', RECOMPUTE),
        ('"deactivation_block":20', '"deactivation_block":21', "state-hash-divergence"),
    ],
)
def test_a_live_block_that_fails_is_not_kept_and_the_halt_is_durable(network, old, old_text, new_text, reason):
    source, replica = old(1), network.database()
    client = network.client(replica, source, SYNC_API_KEY="key")
    client.reaches(12)
    eventually(lambda: source.sockets)
    time.sleep(1)
    source.send(*(line.replace(old_text, new_text) for line in events("indexer", STAGES[2])[:2]))
    eventually(lambda: client.status()["halted"], 20)
    assert "DISCREPANCY_ALERT" in client.process.output
    client.kill()
    client.start().ready()
    eventually(lambda: client.fetch("/health").status == 503)
    assert (client.status()["halt"]["reason"], replica.height() < (13 if reason == RECOMPUTE else 14)) == (reason, True)

    source.stage = STAGES[2]
    assert client.fetch(clear := client.path("halt/clear"), "POST", headers={}).status == 401
    assert client.fetch(clear, "POST").json()["was"]["reason"] == reason
    client.reaches(30)
    assert (client.fetch("/health").status, client.fetch(clear, "POST").json()["halted"]) == (200, False)


def test_a_fork_that_xchain_sync_does_not_announce_is_found(network, old):
    source, replica = old(4), network.database()
    client = network.client(replica, source)
    client.reaches(31)

    def fork(path, body):
        for row in body.get("tables", {}).get("transactions", ()) if "skip_lookups" in path else ():
            row["tx_hash_id"] = 1 if row["block_index"] == 31 else row["tx_hash_id"]

    source.edit = fork
    client.process.says("rolled back from block 31 to 30", 20)
