"""The sync server: its log, its limits, and how it starts and stops."""

import json
import os
import socket
import threading
import time
from contextlib import suppress

import pytest
import urllib3
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.ledger_model import Chain, Indexer
from tests.support.mariadb import LOG
from tests.support.network import fetch
from tests.support.processes import XCHAIN, eventually
from tests.support.recorded_server import STAGES


def test_an_open_server_hides_addresses_and_passwords_and_refuses_web_pages(network, final):
    server = network.server(final, HUB_REPOLL_INTERVAL="100", HUB_API_KEY="hub-key", CORS_ORIGIN="https://app.example")
    with connect(server.socket_url()) as subscription:
        subscription.recv(5)
        assert [subscriber["ip"] for subscriber in server.status()["subscribers"]] == [None]
    with pytest.raises(InvalidStatus, match="403"):
        connect(server.socket_url(), origin="https://evil.example")
    allowed = [
        server.fetch("/status", headers={"origin": f"https://{name}.example"}).headers for name in ("app", "evil")
    ]
    assert [headers.get("access-control-allow-origin") for headers in allowed] == ["https://app.example", None]

    server.hub.network = "testnet"
    server.hub.add("indexer", final["indexer"], user="nobody", **{"pass": "hub-secret"})
    server.hub.add("decoder", final["decoder"], name="bad name;", **{"pass": "hub-secret"})
    eventually(lambda: server.fetch("/health").status == 503)
    replies = [server.fetch(path) for path in ("/health", "/status", "/catalog", server.path("snapshot"))]
    assert replies[1].json()["bitcoin"]["regtest"]["indexer"]["block_height"] == 31
    assert [row["block_height"] for row in replies[2].json()["databases"]] == [31, 31, None]
    assert replies[3].json() == {"error": "Internal server error", "code": "INTERNAL_ERROR"}
    eventually(
        lambda: (
            server.fetch(server.path("schema")) and server.fetch("/health").json()["databases"][2]["circuit"] == "open"
        )
    )
    assert "Access denied" in server.process.output
    assert "hub-secret" not in server.process.output + "".join(reply.data.decode() for reply in replies)
    assert {key for _, key in server.hub.requests} == {"hub-key"}


@pytest.mark.parametrize("change", ["block_time", "transaction", "transaction below the tip"])
def test_a_fork_that_keeps_all_three_hashes_is_announced(network, final, change):
    server, source = network.server(final), final["indexer"]
    height = 29 if "below" in change else 31
    with connect(server.socket_url()) as subscription:
        before = json.loads(subscription.recv(5))
        if change == "block_time":
            source.sql("UPDATE blocks SET block_time = block_time + 1 WHERE block_index = 31")
        else:
            source.sql("UPDATE transactions SET tx_hash_id = 1 WHERE block_index = %s LIMIT 1", height)
        heard = [json.loads(subscription.recv(15)) for _ in range(33 - height)]
    assert [(event["type"], event["block_index"]) for event in heard[:2]] == [("reorg", height), ("block", height)]
    assert heard[-1]["ledger_hash"] == before["ledger_hash"]


def test_the_log_makes_up_for_downtime_and_keeps_its_window(network):
    chain = Chain(1, 1)
    indexer = Indexer(network.database()).show(chain)
    server = network.server(indexer.database, MERKLE_EPOCH_SIZE="4", TRANSPARENCY_RATE_LIMIT="100")
    indexer.show(chain.mine(13))
    server.reaches(14)
    server.kill()
    indexer.database.sql("DELETE FROM sync_meta WHERE block_index = 6")
    indexer.database.sql("DELETE FROM merkle_epochs WHERE epoch = 2")
    indexer.show(chain.drop(4).mine(7))
    server.start().ready()

    logged = indexer.database.sql("SELECT block_index, block_time, ledger_hash FROM sync_meta ORDER BY 1")
    assert [tuple(row.values()) for row in logged] == [(b.height, b.time, b.hashes["ledger"]) for b in chain.blocks[1:]]
    assert all(
        server.fetch(server.path("transparency") + f"/proof/{height}").json()["verified"] for height in range(2, 17)
    )
    assert indexer.database.value("SELECT epoch FROM merkle_reorgs WHERE old_root <> new_root") == 3

    server.kill()
    server.env["SYNC_META_RETENTION_BLOCKS"] = "6"
    server.start().ready()
    indexer.show(chain.mine(3))
    server.reaches(20)
    assert [server.fetch(server.path("transparency") + f"/proof/{height}").status for height in (12, 13)] == [404, 200]


def test_read_only_leaves_the_source_untouched(network):
    source = network.database().stage("indexer", STAGES[1])
    for table in LOG:
        source.sql(f"DROP TABLE {table}")
    server = network.server(source, REPLICA_DB_READONLY="1")
    source.stage("indexer", STAGES[2])
    server.reaches(30)
    assert not LOG & set(source.names())
    assert server.fetch(server.path("transparency") + "/roots").json()["total"] == 0


def add_heavy_block(source, height, count):
    source.sql("BEGIN")
    source.sql("INSERT INTO index_transactions (hash) VALUES (%s)", f"block {height}")
    source.sql(
        "INSERT INTO blocks SELECT %s, 1, LAST_INSERT_ID(), block_hash_id FROM blocks WHERE block_index = %s",
        height,
        height - 1,
    )
    for index in range(count):
        row = (height * 1000 + index, height, os.urandom(10**6))
        source.sql("INSERT INTO transactions (tx_index, block_index, raw_data) VALUES (%s, %s, %s)", *row)
    source.sql("COMMIT")


def stalled(server, path, extra=""):
    reader = socket.socket()
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    reader.connect(("127.0.0.1", server.port))
    reader.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{extra}\r\n".encode())
    assert reader.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 101")
    return reader


UPGRADE = (
    "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: "
    "13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
)


def test_a_stalled_download_pauses_the_read_and_then_gives_up_its_slot(network, final):
    source = final["decoder"]
    add_heavy_block(source, 32, 40)
    server = network.server({"decoder": source}, MAX_CONCURRENT_SNAPSHOTS="1", SNAPSHOT_STALL_MS="6000")
    with stalled(server, path := server.path("snapshot", "decoder")):
        time.sleep(2)  # unpaused, the snapshot would be over by now
        busy = server.fetch(path)
        assert (busy.status, busy.json()["code"], busy.headers["retry-after"]) == (503, "SNAPSHOT_BUSY", "30")
        eventually(lambda: server.fetch(path).status == 200)
    stalled(server, path).close()
    assert len(eventually(lambda: server.fetch(path).json().get("tables"), 3)["transactions"]) == 96


@pytest.mark.parametrize("limit", [{"WS_BACKPRESSURE_MAX_BYTES": "1000000"}, {"WS_BACKPRESSURE_STALL_MS": "1000"}])
def test_a_stalled_subscriber_is_dropped_while_others_get_large_events(network, final, limit):
    server = network.server({"decoder": (source := final["decoder"])}, **limit)
    with (
        stalled(server, server.path("subscribe", "decoder"), UPGRADE),
        connect(server.socket_url("decoder"), max_size=None) as good,
    ):
        good.recv(5)
        for height in (32, 33):
            add_heavy_block(source, height, 5)
            assert len(json.loads(good.recv(20))["data"]["transactions"]) == 5
        eventually(lambda: len(server.status("decoder")["subscribers"]) == 1, 10)


def test_polling_survives_lost_connections_and_new_tables(network):
    chain = Chain(2, 3)
    indexer = Indexer(source := network.database()).show(chain)
    server = network.server(source)
    with connect(server.socket_url()) as subscription:
        subscription.recv(5)
        for row in source.sql(
            "SELECT id FROM information_schema.processlist WHERE db = %s AND id <> CONNECTION_ID()", source.name
        ):
            source.sql(f"KILL {row['id']}")
        source.sql("CREATE TABLE sleeps (action_index bigint)")
        source.sql("ALTER TABLE mints ADD extra int DEFAULT 7")
        tables = indexer.rows(chain.mine(1, ["mint"]))
        source.hold(tables | {"sleeps": [{"action_index": tables["actions"][-1]["action_index"]}]})
        data = json.loads(subscription.recv(10))["data"]
    assert (data["mints"][0]["extra"], len(data["sleeps"])) == (7, 1)
    assert source.value("SELECT MAX(block_index) FROM sync_meta") == 4


def test_it_stops_cleanly_with_subscribers_and_requests_in_flight(network, final):
    server = network.server(final)

    def ask_on():
        with suppress(urllib3.exceptions.HTTPError):
            while True:
                server.fetch("/status")

    with connect(server.socket_url()):
        for _ in range(6):
            threading.Thread(target=ask_on, daemon=True).start()
        time.sleep(0.5)
        server.process.terminate()
        assert server.process.finish(30).returncode == 0


def test_a_hub_that_never_answers_ends_the_process(network, spawn):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HUB_API_HOST": "127.0.0.1", "HUB_PORT": str(closed.getsockname()[1]), "MAX_HUB_WAIT_MS": "7000"}
        process = spawn(*XCHAIN, "run", "--host", "127.0.0.1", env=env | {"SYNC_API_PORT": "0"})
        health = fetch(process.url + "/health")
        assert (health.status, health.json()["status"], health.json()["databases"]) == (503, "starting", [])
        assert (process.finish().returncode, "did not answer ping" in process.output) == (1, True)


def test_the_env_file_is_read_as_editors_save_it(network, final, spawn, tmp_path):
    hub = network.hub(final)
    lines = [
        "\ufeffHUB_API_HOST=127.0.0.1",
        "# a comment",
        f"export HUB_PORT = {hub.server_port} # the hub",
        "",
        'SYNC_API_KEY="a#b${c}"',
        "SYNC_API_PORT=0",
        "SYNC_EXCLUDE=bitcoin:regtest:decoder",
        "BLOCK_POLL_INTERVAL=soon",
        "SYNC_MODE=client",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode())
    url = spawn(*XCHAIN, "run", "--host", "127.0.0.1", env={"SYNC_MODE": "server"}).url
    status = eventually(
        lambda: fetch(url + "/status", headers={"authorization": "Bearer a#b${c}"}).json().get("bitcoin")
    )
    assert list(status["regtest"]) == ["indexer"]

    (tmp_path / ".env").write_text("DATABASE_URL=mysql://another/program\n")
    assert spawn(*XCHAIN, "status").finish().returncode == 0
