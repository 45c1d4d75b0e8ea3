"""A client whose one source is a real xchain server."""

import gzip
import json
import time

import pytest
from django.core.management import CommandError

from tests.support import shared
from tests.support.ledger_model import Chain, Indexer
from tests.support.mariadb import LOG, recorded
from tests.support.network import converges
from tests.support.processes import XCHAIN, command, eventually
from tests.support.recorded_server import KINDS, STAGES
from tests.support.relay import Relay

pytestmark = pytest.mark.usefixtures("sqlite")


@pytest.fixture
def chain():
    return Chain(7, 12)


@pytest.fixture
def indexer(network, chain):
    return Indexer(network.database()).show(chain)


def test_a_replica_and_its_own_replica_follow_a_source_with_a_key(network, chain, indexer):
    source, first, second = indexer.database, network.database(), network.database()
    server = network.server(source, SYNC_API_KEY="source-key", MERKLE_EPOCH_SIZE="5")
    with pytest.raises(CommandError, match="SYNC_UPSTREAM_KEY"):
        network.replicate(first, server, SYNC_API_KEY="source-key")
    client = network.client(first, server, SYNC_UPSTREAM_KEY="source-key")
    onward = network.server(
        first, MERKLE_EPOCH_SIZE="5", **{k: v for k, v in client.env.items() if k.startswith("REPLICA")}
    )
    network.client(second, onward)
    for step in range(12):
        indexer.show(chain.drop(step % 4 == 3 and 4).mine(1 + step % 3))
        time.sleep(0.1)
    converges(first, source)
    converges(second, source)
    assert server.status()["snapshots_served"] == 1
    proof = "/transparency/indexer/bitcoin/regtest/proof/17"
    assert onward.fetch(proof).json()["merkleRoot"] == server.fetch(proof).json()["merkleRoot"]
    eventually(lambda: server.fetch(server.path("validator-status")).json()["total"] == 1)


def test_an_audit_that_was_held_up_does_not_put_off_the_next(network, indexer):
    source, replica = indexer.database, network.database()
    client = network.client(replica, network.server(source))
    eventually(lambda: client.status().get("audited_at"))
    source.sql("LOCK TABLES index_pubkeys WRITE")
    held_up = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = %s AND time >= 3 AND info RLIKE 'CRC32'"
    eventually(lambda: replica.value(held_up, source.name))
    source.sql("UNLOCK TABLES")
    time.sleep(1)  # for that audit to end
    source.sql("INSERT INTO index_transactions (hash) VALUES ('unused')")
    converges(replica, source)


@pytest.mark.parametrize("kind", KINDS)
def test_what_no_block_carries_converges(network, kind):
    source, replica = network.database().stage(kind, STAGES[4]), network.database()
    client = network.client({kind: replica}, network.server({kind: source}), COMPLETENESS_CHECK_INTERVAL="1000")
    converges(replica, source)
    source.sql("INSERT INTO events (time, code, data) VALUES (NOW(), 'NOTE', 'later')")
    source.sql("INSERT INTO index_transactions (hash) VALUES ('unused')")
    source.sql("UPDATE pubkeys SET pubkey = 'changed' LIMIT 1")
    source.sql(
        "UPDATE tokens SET description = 'edited' LIMIT 1" if kind == "indexer" else "DELETE FROM dispensers LIMIT 1"
    )
    source.sql("UPDATE transactions SET fee = 9007199254740993 LIMIT 1")
    converges(replica, source)
    replica.sql("DELETE FROM credits LIMIT 1" if kind == "indexer" else "DELETE FROM transaction_outputs LIMIT 1")
    source.sql(
        "CREATE TABLE novel (name varchar(9), kinds set('a','b'), flag bit(1), price "
        "decimal(9,3), ratio double, doc json, day date)"
    )
    source.sql(
        """INSERT INTO novel VALUES ('x', 'a,b', 1, 1.5, 0.1, '{"a": [1]}', '2026-01-02'),
        (NULL, '', 0, 0, 1e300, NULL, NULL)"""
    )
    source.sql("ALTER TABLE events ADD note int DEFAULT 4")
    converges(replica, source)
    source.sql("ALTER TABLE events DROP note, MODIFY code varchar(200)")
    source.sql("UPDATE events SET code = REPEAT('c', 200)")
    converges(replica, source)
    assert not client.status(kind)["halted"]


def test_a_repair_is_verified_too(network, indexer):
    server, replica = network.server(indexer.database), network.database()
    network.replicate(replica, server)
    before = replica.content()
    indexer.database.sql("UPDATE credits SET amount = '7' LIMIT 1")
    with pytest.raises(CommandError, match="local-recompute-divergence"):
        network.replicate(replica, server)
    assert replica.content() == before


@pytest.mark.parametrize("kind", KINDS)
def test_a_fork_with_the_same_hashes_is_found_after_a_dropped_link(network, kind):
    source, replica = network.database().stage(kind, STAGES[4]), network.database()
    relay = network.enter_context(Relay((server := network.server({kind: source})).port))
    client = network.client({kind: replica}, relay, XCHAIN_AUDIT_SECONDS="1000")
    client.reaches(31, kind)
    relay.cut()
    eventually(lambda: client.fetch("/health").status == 503)
    assert "waiting for the source" in client.status(kind)["waiting"]
    source.sql("INSERT INTO index_transactions (hash) VALUES ('other')")
    source.sql("UPDATE transactions SET tx_hash_id = LAST_INSERT_ID() WHERE block_index = 29 LIMIT 1")
    relay.up = True
    converges(replica, source, LOG)
    assert "rolled back from block 31 to 28" in client.process.output
    assert (client.fetch("/health").status, server.status(kind)["snapshots_served"]) == (200, 1)


def test_a_reorg_past_the_limit_halts_until_a_rollback(network, chain, indexer):
    server, replica = network.server(indexer.database), network.database()
    network.replicate(replica, server, MAX_ROLLBACK_DEPTH="3")
    indexer.show(chain.drop(3).mine(3))
    assert "at block 12" in command("replicate")
    indexer.show(chain.drop(4).mine(5))
    with pytest.raises(CommandError, match="max-rollback-depth-exceeded"):
        command("replicate")
    assert "max-rollback-depth-exceeded" in command("status")
    removed = command("rollback", "--stream", "indexer/bitcoin/regtest", "--to", 8, "--yes")
    assert "removed blocks 9 to 12 and cleared the halt" in removed.replace("9-12", "9 to 12")
    assert "up to block 8; no faults" in command("verify", "--stream", "indexer/bitcoin/regtest")
    command("replicate")
    converges(replica, indexer.database, LOG)
    assert json.loads(command("status", "--json"))["streams"][0]["ledger_hash"] == chain.blocks[-1].hashes["ledger"]
    replica.sql("UPDATE debits SET amount = '1' LIMIT 1")
    with pytest.raises(CommandError, match="2 checks failed"):
        command("verify", "--stream", "indexer/bitcoin/regtest")


def test_a_source_database_is_never_written(network, indexer, old):
    source = indexer.database
    server = network.server(source)
    before = source.tables()
    for upstream in (server, old(1)):  # the first holds a lock; of the second only the hub tells
        with pytest.raises(CommandError, match="is not a replica"):
            network.replicate(source, upstream)
        with pytest.raises(CommandError, match="is not a replica"):
            command("rollback", "--stream", "indexer/bitcoin/regtest", "--to", 3, "--yes")
        server.kill()
    network.configure(server.env)
    with pytest.raises(CommandError, match="never changes a source"):
        command("rollback", "--stream", "indexer/bitcoin/regtest", "--to", 3, "--yes")
    assert source.tables() == before


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VERIFY_STATE_COMMITMENT", "true"),
        ("VERIFY_CHECKPOINT_QUORUM", "True"),
        ("SYNC_BOOTSTRAP_DEPTH_BTC_MAINNET", "500"),
        ("SYNC_MODE_BITCOIN", "infra-only"),
    ],
)
def test_a_setting_for_what_is_not_built_stops_the_start(network, spawn, name, value):
    env = network.client_env(network.hub(replica := network.database()), ["http://127.0.0.1:1"]) | {name: value}
    process = spawn(*XCHAIN, "run", "--host", "127.0.0.1", "--port", 0, env=env).finish()
    assert (process.returncode, f"{name} asks for" in process.output, replica.exists()) == (1, True, False)


def test_large_events_arrive_whatever_the_payload_limit(network):
    source = network.database().stage("decoder", STAGES[1])
    server, replicas = network.server({"decoder": source}), [network.database(), network.database()]
    clients = [
        network.client({"decoder": r}, server, **env)
        for r, env in zip(replicas, ({}, {"WS_MAX_PAYLOAD": "1048576"}), strict=True)
    ]
    for client in clients:
        client.reaches(12, "decoder")
    tables = recorded("decoder", f"{STAGES[2]}/source-rows")
    tables["transactions"][-1]["data"] = "é'\\" * 10**6
    source.hold(tables)
    for replica in replicas:
        converges(replica, source)
    assert ["message too big" in client.process.output for client in clients] == [False, True]


def test_a_snapshot_over_512_mib_arrives(network):
    source, replica = network.database().stage("decoder", STAGES[4]), network.database()
    source.sql("UPDATE transactions SET data = REPEAT(CHAR(1), 1700000)")  # six bytes each in JSON
    assert source.value("SELECT COUNT(*) FROM transactions") * 1_700_000 * 6 > 512 * 2**20
    network.replicate({"decoder": replica}, network.server({"decoder": source}))
    assert replica.value("SELECT COUNT(*) FROM transactions WHERE data = REPEAT(CHAR(1), 1700000)") == 56


def test_all_of_the_large_database_verifies_and_survives_kills(network, spawn):
    network.name = "mainnet"
    source = network.database().restore(gzip.decompress(shared.path("xchain/large/base.sql.gz").read_bytes()))
    server, replica = network.server(source), network.database()
    env = network.client_env(network.hub(replica), [server])
    killed = spawn(*XCHAIN, "replicate", env=env)
    killed.says("bootstrapping")
    time.sleep(1)
    killed.kill()
    assert replica.height() is None
    assert "at block 905000" in network.replicate(replica, server)

    with gzip.open(shared.path("xchain/large/next-blocks.jsonl.gz")) as lines:
        source.restore("".join(f"BEGIN;{json.loads(line)};COMMIT;\n" for line in lines).encode())
    killed = spawn(*XCHAIN, "replicate", env=env)
    eventually(
        lambda: replica.value("SELECT MAX(trx_rows_modified) FROM information_schema.innodb_trx") or time.sleep(0.1)
    )
    killed.kill()
    assert replica.height() in (905000, 906200)
    assert "at block 906200" in command("replicate")
    assert "up to block 906200; no faults" in command("verify")
    server.reaches(906200)
    command("replicate")
    for table in set(source.names()) - {"balances", "blocks", "contract_emissions", "sync_meta", "merkle_reorgs"}:
        assert (
            source.sql(f"CHECKSUM TABLE {table}")[0]["Checksum"]
            == replica.sql(f"CHECKSUM TABLE {table}")[0]["Checksum"]
            or table == "contract_state"
        ), table
    balances = "SELECT address_id, tick_id, amount FROM balances ORDER BY 1, 2"
    assert replica.sql(balances) == source.sql(balances)
    assert network.database.existing() == [source.name, replica.name]
