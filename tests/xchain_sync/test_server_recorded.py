"""The sync server, held to what xchain-sync 0.10.0 was recorded to say."""

import json
import time

import pytest
from websockets.exceptions import ConnectionClosed, InvalidMessage, InvalidStatus
from websockets.sync.client import connect

from tests.support.mariadb import LOG, bag, recorded
from tests.support.processes import eventually
from tests.support.recorded_server import KINDS, STAGES, events, exchanges

VOLATILE = {
    "last_updated",
    "logged_at",
    "created_at",
    "generated_at",
    "last_seen",
    "subscribers",
    "subscriber_count",
    "snapshots_served",
    "hub_config_age_seconds",
    "armed_map_fingerprint",
    "db_name",
    "data_bytes",
    "index_bytes",
    "total_bytes",
}
RECORDED = {"MERKLE_EPOCH_SIZE": "10", "TRANSPARENCY_RATE_LIMIT": "100", "SYNC_RATE_LIMIT_RPM": "500000"}
TABLES = ("tables", "data", "updated_rows")


def exact(rows):
    """The recording rounded this amount, and the sources' rows have it whole."""
    return [row | {"amount": 2**53 + 1} if row.get("amount") == 2**53 else row for row in rows]


def assert_covers(ours, theirs, where=""):
    """Ours may have more fields, and in an event more lookup rows."""
    if not isinstance(theirs, dict):
        if isinstance(theirs, list) and len(theirs) == len(ours):
            for pair in zip(ours, theirs, strict=True):
                assert_covers(*pair, where)
        else:
            assert ours == theirs, where
        return
    for name, value in theirs.items():
        assert name in ours, f"{where} {name}"
        if name in TABLES and isinstance(value, dict) and all(isinstance(rows, list) for rows in value.values()):
            assert_same_tables(ours[name], value, f"{where} {name}", more_lookups=name == "data")
        elif name not in VOLATILE:
            assert_covers(ours[name], value, f"{where} {name}")


def assert_same_tables(ours, theirs, where, more_lookups):
    if not more_lookups:
        assert list(ours) == list(theirs) or "updated_rows" in where, where
    for table in {*ours, *theirs}:
        mine, recorded_rows = bag(ours.get(table, []), VOLATILE), bag(exact(theirs.get(table, [])), VOLATILE)
        if more_lookups and table.startswith(("index_", "pubkeys")):
            assert recorded_rows <= mine, f"{where} {table}"
        else:
            assert mine == recorded_rows, f"{where} {table}"
            assert list(ours[table][0]) == list(theirs[table][0]), f"{where} {table}"
        if not more_lookups:
            firsts = [next(iter(row.values())) for row in ours[table]]
            assert firsts == sorted(firsts), f"{where} {table}"


def replay(server, folder, skip=()):
    for entry, body in exchanges(folder):
        if entry["name"] not in skip:
            options = {"headers": entry.get("request_headers", {}), "body": entry.get("request_body")}
            reply = server.fetch(entry["path"], entry["method"], **options)
            assert reply.status == entry["status"], entry["name"]
            assert_covers(reply.json(), json.loads(body), entry["name"])
            for name, value in entry["headers"].items():
                if name.startswith(("X-Block", "X-Since", "X-Snap", "X-Max", "X-Has", "Content-Enc")) or name.endswith(
                    "-Hash"
                ):
                    assert reply.headers[name] == value, (entry["name"], name)


def as_of(kind, stage, height):
    """A stage's rows, as they were after an earlier block of it: by the recorded events."""
    tables = recorded(kind, f"{stage}/source-rows")
    limit = {"block_index": height}
    parent, key = ("actions", "action_index") if kind == "indexer" else ("transactions", "tx_index")
    limit[key] = limit["execution_index"] = max(row[key] for row in tables[parent] if row["block_index"] <= height)
    return {
        name: [r for r in rows if all((r.get(c) or 0) <= top for c, top in limit.items())]
        for name, rows in tables.items()
    }


@pytest.mark.parametrize("kind", KINDS)
def test_each_stage_gives_the_recorded_replies_and_events(network, kind):
    source = network.database().stage(kind, STAGES[0])
    counts, first = recorded(kind, "0-empty/status")["table_counts"], recorded(kind, f"{STAGES[1]}/source-rows")
    source.hold(
        {table: sorted(first[table], key=lambda row: row["id"])[:count] for table, count in counts.items() if count}
    )
    server = network.server({kind: source}, **RECORDED)
    replay(server, f"{kind}/{STAGES[0]}")
    source.hold(as_of(kind, STAGES[1], 1), LOG)
    server.reaches(1, kind)
    names = {"": "websocket"} | ({"?sync_mode=infra-only": "websocket-infra-only"} if kind == "indexer" else {})
    sockets = {
        name: network.enter_context(connect(server.socket_url(kind) + query, max_queue=None))
        for query, name in names.items()
    }

    for stage, height in zip(STAGES[1:], (12, 30, 26, 31), strict=True):
        expected = [json.loads(line) for line in events(kind, stage)]
        for at in [
            event["block_index"]
            for event in expected
            if event["type"] == "block" and event["block_index"] not in (23, 24)
        ]:
            tables = as_of(kind, stage, at)
            for table in ("tokens", "stakes") if kind == "indexer" else ():
                rows = [row for s in STAGES[1 : STAGES.index(stage) + 1] for row in _changed(s, table, at, stage)]
                latest = {row["action_index"]: row for row in rows}
                tables[table] = [latest[row["action_index"]] for row in tables[table]]
            source.hold(tables, LOG)
            server.reaches(at, kind)
        source.stage(kind, stage)
        server.reaches(height, kind)
        for name, subscription in sockets.items():
            for line in events(kind, stage, name):
                theirs = json.loads(line)
                for table in [
                    t for t in theirs.get("data", ()) if t.startswith("index_") and t != "index_transactions"
                ]:
                    theirs["data"][table] = [
                        row for row in theirs["data"][table] if (row.get("block_index") or 0) <= theirs["block_index"]
                    ]
                assert_covers(json.loads(subscription.recv(10)), theirs, f"{name} {theirs.get('block_index')}")
        time.sleep(0.3)  # counts are kept for a moment
        replay(server, f"{kind}/{stage}", skip=["schema"])
    definitions = server.fetch(server.path("schema", kind)).json()["tables"]
    for name, text in recorded(kind, "1-height-12/schema")["tables"].items():
        assert definitions[name].partition("AUTO_INCREMENT=")[0].startswith(text.partition(") ENGINE")[0])
    if kind == "indexer":
        notes = recorded(kind, "4-height-31/source-rows")["merkle_reorgs"]
        assert bag(source.sql("SELECT * FROM merkle_reorgs"), ["detected_at"]) == bag(notes, ["detected_at"])


def _changed(stage, table, height, now):
    for event in map(json.loads, events("indexer", stage)):
        orphaned = stage == STAGES[2] and now == STAGES[4] and event.get("block_index", 0) >= 27
        if event["type"] == "block" and event["block_index"] <= height and not orphaned:
            yield from (*event["data"].get(table, ()), *event.get("updated_rows", {}).get(table, ()))


def test_errors_and_service_routes_are_the_recorded_ones(network, final):
    server = network.server(final, **RECORDED)
    elsewhere = [
        "no-api-key",
        "health-no-api-key",
        "wrong-api-key",
        "snapshot-rate-limited",
        "transparency-rate-limited",
    ]
    replay(server, "errors", skip=[*elsewhere, "snapshot-on-client", "schema-on-client", "unknown-path"])
    for kind in KINDS:
        beat = {"validator_id": " validator-1 ", "applied_height": 31, "applied_block_time": 1767244207}
        assert server.fetch(server.path("validator-heartbeat", kind), "POST", json=beat).json() == {"ok": True}
    replay(server, "service")
    assert [request for request, _ in server.hub.requests] == [pair["request"] for pair in recorded("service", "hub")]
    beats = server.path("validator-heartbeat")
    assert server.fetch(beats, "POST", body="{", headers={"content-type": "application/json"}).status == 400
    assert server.fetch(beats, "POST", json={"validator_id": "v" * 20_000}).status == 413

    client = network.client({"indexer": network.database()}, server)
    replay(
        client,
        "errors",
        skip=[e["name"] for e, _ in exchanges("errors") if not e["name"].endswith(("on-client", "no-key"))],
    )


def test_a_key_guards_everything_and_limits_hold(network, final):
    env = {"SYNC_API_KEY": "example-key", "SNAPSHOT_RATE_FULL": "1", "WS_MAX_PER_IP": "2", "TRUST_PROXY": "TRUE"}
    server = network.server(final, **env)
    assert server.fetch(server.path("snapshot")).status == 200
    assert {server.fetch(server.path("transparency") + "/root/latest").status for _ in range(10)} == {200}
    replay(
        server,
        "errors",
        skip=[e["name"] for e, _ in exchanges("errors") if e["status"] not in (401, 429) or "halt" in e["name"]],
    )
    refused = server.fetch(server.path("snapshot"))
    assert (refused.headers["RateLimit-Policy"], int(refused.headers["Retry-After"]) > 3500) == ("1;w=3600", True)
    assert server.fetch(server.path("snapshot", "decoder")).status == 200
    for forwarded, status in (("127.0.0.1, 10.0.0.1", 200), ("10.0.0.2, 10.0.0.1", 429)):
        assert (
            server.fetch(server.path("snapshot"), headers=server.headers | {"x-forwarded-for": forwarded}).status
            == status
        )

    with pytest.raises(InvalidStatus, match="401"):
        connect(server.socket_url())
    with pytest.raises(InvalidMessage):
        connect(server.socket_url("other"), additional_headers=server.headers)
    sockets = [network.enter_context(connect(server.socket_url(), additional_headers=server.headers)) for _ in range(3)]
    with pytest.raises(ConnectionClosed, match=r"1008 .* Too many connections from this IP"):
        sockets[2].recv(5)
    sockets[0].send("not JSON")
    sockets[0].send('{"type":"heartbeat","appliedBlock":29}')
    eventually(
        lambda: (
            [(s["ip"], s["appliedBlock"]) for s in server.status()["subscribers"]]
            == [("127.0.0.1", 29), ("127.0.0.1", None)]
        )
    )


def test_validators_go_stale_and_checkpoints_are_served(network, final):
    source = final["indexer"]
    source.sql(
        "CREATE TABLE state_checkpoints (chain text, network text, block_index int, "
        "checkpoint_seq int, state_root text, secret text)"
    )
    rows = [("BTC", 5, 1, "old"), ("BTC", 5, 2, "five"), ("BTC", 9, 3, "nine"), ("LTC", 20, 4, "other")]
    for row in rows:
        source.sql("INSERT INTO state_checkpoints VALUES (%s, 'regtest', %s, %s, %s, 'x')", *row)
    server = network.server(source, VALIDATOR_HEARTBEAT_TTL="2000", EXPECTED_VALIDATORS="a, b")
    base = server.path("checkpoint")
    assert [server.fetch(f"{base}/{which}").json().get("state_root") for which in ("latest", 5, 6)] == [
        "nine",
        "five",
        None,
    ]
    assert [c["state_root"] for c in server.fetch(f"{base}/range?from=0&to=99").json()["checkpoints"]] == [
        "five",
        "nine",
    ]
    assert "secret" not in server.fetch(f"{base}/5").json()
    assert server.fetch(f"{base}/range?from=9&to=1").status == 400

    def states():
        return {
            name: v["status"] for name, v in server.fetch(server.path("validator-status")).json()["validators"].items()
        }

    for name in "ac":
        server.fetch(server.path("validator-heartbeat"), "POST", json={"validator_id": name, "applied_height": 1})
    assert states() == {"a": "known", "b": "absent", "c": "known"}
    eventually(lambda: states() == {"a": "stale", "b": "absent"})
